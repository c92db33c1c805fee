# The hooks run the tools of your environment, whose versions pyproject.toml sets for CI too:
#   pip install --group lint && pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types_or: [python, jupyter, markdown]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        files: \.(h|cpp|cu|cuh)$
      - id: lint-imports
        name: import layers
        entry: lint-imports
        language: system
        files: ^fastvrf/.*\.py$
        pass_filenames: false

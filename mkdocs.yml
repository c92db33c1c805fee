site_name: fastvrf
site_description: Fast kernel methods for few-shot learning in PyTorch
use_directory_urls: false # so that a built site opens from a folder too, though without search
watch: [fastvrf, examples]
exclude_docs: |
  griffe_examples.py
  __pycache__

theme:
  font: false
  icon: { logo: material/sine-wave }
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Light mode }
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.snippets: { check_paths: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - markdown-exec
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            extensions: [docs/griffe_examples.py]
            filters: ["!^_", "!^extra_repr$"]
            heading_level: 2
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
            docstring_options: { warn_missing_types: false, returns_multiple_items: false }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Getting started:
      - First steps: index.md
      - install.md
      - examples.md
      - From other libraries: other-libraries.md
      - troubleshooting.md
      - Versions: versions.md
  - Guides:
      - Kernel methods:
          - Random Fourier features and kernel ridge regression: operators.md
          - Kernel functions and Gaussian processes: covariances.md
          - Posteriors, ridge paths and streams: fit-once.md
          - large-gp.md
          - botorch.md
          - scikit-learn.md
          - Layers for your own model: modules.md
          - Running on a GPU: gpu.md
      - Your own few examples:
          - Photos, tables and text: own-data.md
          - scikit-learn estimators: estimators.md
      - Meta-learning:
          - From the command line: training.md
          - From Python: python.md
          - Data sets and backbones: data.md
          - Checkpoints and several devices: runs.md
          - metavrf.md
          - dkt.md
  - Reference:
      - api/operators.md
      - api/covariances.md
      - api/nn.md
      - api/meta-learning.md
      - api/estimators.md
      - api/botorch.md
      - commands.md
      - environment.md
      - Rules and limits:
          - Kernel methods: kernel-rules.md
          - Estimators: estimator-rules.md
          - Reading tables: tables.md
          - Meta-learning: training-rules.md
          - GPUs: gpu-reference.md
  - Results:
      - Speed and memory: benchmarks.md
      - Few-shot accuracy: results.md
      - Accuracy of the estimators: own-data-results.md
      - Numerical accuracy and limits: numerics.md
  - Internals:
      - architecture.md
      - extending.md
      - cpu-kernels.md
      - gpu-kernels.md
      - gpu-solver.md
      - gpu-check.md

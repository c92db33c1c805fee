name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # The tests on real data skip here. `.ci/run` has them all.
  tests:
    name: Lint and tests, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    env:
      CUDA_HOME: /tmp/cuda/nvidia/cu13
      FASTVRF_BUILD_CPU: "on"
      FASTVRF_BUILD_CUDA: "on"
      OMP_NUM_THREADS: "1"
      PIP_NO_CACHE_DIR: "1"
      TORCH_CUDA_ARCH_LIST: "8.6;9.0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/install-nvcc /tmp/cuda && echo "$CUDA_HOME/bin" >> "$GITHUB_PATH"
      - run: python -m pip install "pip>=25.1" && pip install -e ".[test]" --group lint
      - run: .ci/lint
        if: matrix.python == '3.11'
      - run: pytest -n auto

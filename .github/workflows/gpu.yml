# Started by hand only, so that no pull request runs on the machine. That needs a GPU, nvcc and
# compute-sanitizer. See docs/gpu-check.md.
name: GPU check

on:
  workflow_dispatch:
    inputs:
      patience:
        description: Multiplies each test's time limit
        default: "3"

permissions:
  contents: read

jobs:
  check:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m venv .venv && .venv/bin/pip install -e ".[test]"
      - run: .venv/bin/python -m tests.gpu --out gpu-check --seconds 4500 --patience "$PATIENCE"
        env:
          FASTVRF_CACHE: ${{ runner.temp }}/cache
          PATIENCE: ${{ inputs.patience }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: gpu-check
          path: gpu-check/

# Builds the manual, and keeps it with the run. It publishes nothing.
name: Site

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  site:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "pip>=25.1" && pip install . --group docs # the page of commands imports fastvrf
        env: { FASTVRF_BUILD_CPU: "off", FASTVRF_BUILD_CUDA: "off" }
      - run: zensical build --strict
      - uses: actions/upload-artifact@v6
        with:
          name: site
          path: site/

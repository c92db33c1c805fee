name: GPU report
description: How fastvrf did on your card, whether it passed or not
labels: [gpu]
body:
  - type: textarea
    attributes:
      label: The report
      description: >-
        The output of `fastvrf info --check --benchmark`, or of the notebook
        `notebooks/gpu_report.ipynb`.
      render: text
    validations:
      required: true

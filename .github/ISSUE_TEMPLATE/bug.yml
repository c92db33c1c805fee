name: Bug report
description: An error, a wrong result, or something slower than plain PyTorch
labels: [bug]
body:
  - type: textarea
    attributes:
      label: What happened, and what did you expect?
      description: Include the whole error or warning.
    validations:
      required: true
  - type: textarea
    attributes:
      label: Code or command that shows it
      description: Random tensors of your shapes often do. Say whether `backend="torch"` cures it.
      render: python
  - type: textarea
    attributes:
      label: Output of `fastvrf info --check --benchmark`
      description: If the installation failed, give that of `pip install -v .` instead.
      render: text
    validations:
      required: true

name: Feature request
description: An operator, kernel function, method or file format that you need
labels: [enhancement]
body:
  - type: textarea
    attributes:
      label: What are you trying to do?
      description: Give the sizes and the device, and the paper if there is one.
    validations:
      required: true
  - type: textarea
    attributes:
      label: How do you do it today?

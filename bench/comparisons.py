"""Where tests/triton_kernels/report.py finds ``table``."""

from bench.harness.tables import table

__all__ = ["table"]

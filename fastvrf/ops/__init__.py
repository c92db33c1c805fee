"""The public operators: their checks, their passes and the engine that joins them to autograd."""

from fastvrf.engine import library  # noqa: F401  (defines torch.ops.fastvrf)

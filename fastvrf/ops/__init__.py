"""The operators: each public function with its two passes, which any backend can run."""

from fastvrf.engine import library  # noqa: F401  (defines torch.ops.fastvrf)

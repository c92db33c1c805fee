"""The GPU backend: Triton kernels for features and grams, CUDA kernels for the solver."""

from fastvrf.backends.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]

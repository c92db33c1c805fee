"""The CPU backend, on the SIMD kernels of ``csrc/cpu``."""

from fastvrf.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]

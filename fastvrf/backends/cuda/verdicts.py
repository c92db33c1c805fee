"""The former home of ``KernelError``."""

from fastvrf.errors import KernelError

__all__ = ["KernelError"]

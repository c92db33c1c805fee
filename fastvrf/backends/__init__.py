"""The backends, each of which runs passes in its own way. Here ``torch`` names a subpackage."""

from fastvrf.backends.cpu import CpuBackend
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.torch import TorchBackend
from fastvrf.engine.selection import BACKENDS, select

BACKENDS.update(cpu=CpuBackend(), cuda=CudaBackend(), torch=TorchBackend())

__all__ = ["BACKENDS", "select"]

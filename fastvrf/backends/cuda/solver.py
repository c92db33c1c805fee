"""Batched Cholesky solves on a GPU, by the kernels of ``csrc/cuda`` where they are the better."""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf._cholesky import JITTER_GROWTH, JITTER_RETRIES
from fastvrf._triton.watch import STREAM, Prepared, current_stream, submit
from fastvrf.backends import linalg, native
from fastvrf.backends.cuda import triangular
from fastvrf.engine.interface import Solution
from fastvrf.engine.selection import Fault, warn_of

# At most this many systems of more than this many rows go to torch.linalg, one at a time.
FEW_TASKS = 4
HUGE_SIZE = 2048
TILE = 32  # the rows and columns that one warp takes


class CompiledSolver(NamedTuple):
    """The compiled solver for one device and dtype."""

    module: ModuleType
    resident_limit: int  # the largest n that needs no factor in global memory


class SolverLaunch(NamedTuple):
    """One call of the compiled solver, which may launch several kernels."""

    kernels: CompiledSolver
    function: str
    y: Tensor
    arguments: tuple[Any, ...]  # those after the stream
    paths: dict[str, bool]

    def run(self) -> None:
        device = self.y.get_device()
        function = getattr(self.kernels.module, self.function)
        with torch.cuda.device(device):
            function((device, current_stream(device)), *map(_resolved, self.arguments))

    def traits(self) -> list[str]:
        """The name of the binary, and one more for each branch that this launch takes in it."""
        _, n, columns = self.y.shape
        variant = "resident" if n <= self.kernels.resident_limit else "blocked"
        binary = f"{self.function}_{variant} {self.y.dtype}"
        paths = self.paths | {"rows": n > TILE, "columns": columns > TILE}
        return [binary, *(f"{binary} {path}" for path, taken in paths.items() if taken)]

    def prepare(self) -> Prepared:
        """The launch as a replay calls it, with the stream left open."""
        function = getattr(self.kernels.module, self.function)
        arguments = (self.y.get_device(), STREAM), *self.arguments
        return Prepared(function, arguments, self.kernels.module)


class CudaSolver:
    """``solve`` and ``substitute`` of the CUDA backend. Neither waits for the device."""

    def __init__(self) -> None:
        self._found: dict[tuple[int, torch.dtype], CompiledSolver | str] = {}

    def describe(self) -> str:
        """One line on what solves on the current device, and why if it is not our own code."""
        device = torch.cuda.current_device() if torch.cuda.is_available() else -1
        kernels = self._kernels(device, torch.float32)
        if isinstance(kernels, str):
            return f"torch.linalg solver, because {kernels}"
        return f"CUDA solver, in one launch up to n = {kernels.resident_limit}"

    def solve(
        self,
        gram: Tensor,
        y: Tensor,
        ridge: Tensor,
        mask: Tensor | None,
        jitter: float,
        keep_factor: bool,
    ) -> Solution:
        tasks, n, columns = y.shape
        kernels = self._kernels(y.get_device(), y.dtype)
        if _few_and_huge(tasks, n):
            return _solve_each(gram, y, ridge, mask, jitter)
        if isinstance(kernels, str):
            warn_of(kernels, "fastvrf solves with the slower torch.linalg")
            return linalg.solve(gram, y, ridge, mask, jitter, triangular.substitute)
        alpha = y.new_empty(y.shape)
        logdet = y.new_empty(tasks)
        added = y.new_empty(tasks)
        info = y.new_empty(tasks, dtype=torch.int32)
        factor = y.new_empty(tasks, n, n) if keep_factor or n > kernels.resident_limit else None
        arguments = (
            (tasks, n, columns),
            *map(_strided, (gram, y, ridge, mask)),
            (jitter, JITTER_GROWTH, JITTER_RETRIES if jitter > 0 else 0),
            *map(_strided, (alpha, factor)),
            *(logdet, info, added),
        )
        paths = {"mask": mask is not None, "factor": factor is not None, "jitter": jitter > 0}
        submit(SolverLaunch(kernels, "solve", y, arguments, paths))
        return Solution(alpha, logdet, info, added, factor if keep_factor else None)

    def substitute(self, factor: Tensor, y: Tensor) -> Tensor:
        tasks, n, columns = y.shape
        kernels = self._kernels(y.get_device(), y.dtype)
        if _few_and_huge(tasks, n):
            return torch.cat(list(map(triangular.substitute, factor.split(1), y.split(1))))
        if isinstance(kernels, str):
            return triangular.substitute(factor, y)
        alpha = y.new_empty(y.shape)
        arguments = (tasks, n, columns), *map(_strided, (factor, y, alpha))
        submit(SolverLaunch(kernels, "substitute", y, arguments, {}))
        return alpha

    def _kernels(self, device: int, dtype: torch.dtype) -> CompiledSolver | str:
        """The solver for this device and dtype, or why there is none."""
        if (device, dtype) not in self._found:
            self._found[device, dtype] = self._probe(device, dtype)
        return self._found[device, dtype]

    def _probe(self, device: int, dtype: torch.dtype) -> CompiledSolver | str:
        """Ask the compiled solver for its limit on this device, which shows that it can run."""
        library = self._library()
        if isinstance(library, str):
            return library
        module = {torch.float32: library.float32, torch.float64: library.float64}[dtype]
        try:
            with torch.cuda.device(device):
                return CompiledSolver(
                    module, module.resident_limit((device, current_stream(device)))
                )
        except RuntimeError as error:
            cure = f"check the driver and TORCH_CUDA_ARCH_LIST, and {native.rebuild('cuda')}"
            return Fault(f"fastvrf._cuda cannot run here: {error}; {cure}")

    def _library(self) -> ModuleType | str:
        """The compiled module, or why it cannot run. Tests put a build for the host here."""
        library = native.load("cuda")
        if isinstance(library, str) or torch.cuda.is_available():
            return library
        return "fastvrf._cuda cannot run here: there is no GPU"


def _few_and_huge(tasks: int, n: int) -> bool:
    """Whether ``torch.linalg`` is the faster on this many systems of this size."""
    return tasks <= FEW_TASKS and n > HUGE_SIZE


def _solve_each(
    gram: Tensor, y: Tensor, ridge: Tensor, mask: Tensor | None, jitter: float
) -> Solution:
    """Solve one system at a time, since torch's batched routine is meant for small ones."""
    masks = [None] * len(y) if mask is None else mask.split(1)
    systems = zip(gram.split(1), y.split(1), ridge.split(1), masks, strict=True)
    solutions = [linalg.solve(*system, jitter, triangular.substitute) for system in systems]
    return Solution(*map(torch.cat, zip(*solutions, strict=True)))


def _strided(tensor: Tensor | None) -> tuple[Any, ...]:
    """An address and three strides, as ``Batch`` in ``solver.h`` holds them."""
    return (0, 0, 0, 0) if tensor is None else (tensor, *tensor.stride(), 0, 0)[:4]


def _resolved(value: Any) -> Any:
    """An argument with its tensor replaced by the address."""
    if isinstance(value, tuple):
        return _resolved(value[0]), *value[1:]
    return value.data_ptr() if isinstance(value, Tensor) else value

"""The CPU backend: allocates, and calls ``csrc/cpu``, which checks its operands."""

from collections.abc import Mapping
from functools import cached_property
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from fastvrf.backends import native
from fastvrf.backends.cpu import single_call
from fastvrf.backends.cpu.features import CpuFeatures, is_fast
from fastvrf.backends.cpu.pairs import CpuPairs
from fastvrf.engine.interface import SMALL_TRIANGLE, FeatureMap, Solution
from fastvrf.engine.passes import Pass


class CpuBackend:
    """Runs a pass as one native call where it can, and otherwise step by step."""

    device_type = "cpu"
    workspace = 128 << 20
    keeps_features = True
    has_float64 = True
    replays_passes = False

    @cached_property
    def kernels(self) -> Any:
        """The kernels for the widest instruction set that the processor has."""
        return _module().instruction_sets[0]

    def run(self, job: Pass, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        if job.operator.name in single_call.OPERATORS:
            results = single_call.run(self, job, tensors)
            if results is not None:
                return results
        return job.run_steps(self, tensors)

    def unavailable(self, device: torch.device | None = None) -> str | None:
        module = native.load("cpu")
        return module if isinstance(module, str) else None

    def describe(self) -> str:
        threads = torch.get_num_threads() if _module().openmp else "1 (this torch has no OpenMP)"
        return f"instruction set: {self.kernels.name}, threads: {threads}"

    def chunk_bytes(self) -> int:
        return min(self.workspace // 2, torch.get_num_threads() << 24)

    def tile_numbers(self, like: Tensor) -> int:
        return self.chunk_bytes() // 16 // like.itemsize

    def features(
        self, x: Tensor, feature_map: FeatureMap, precision: str, passes: int = 1
    ) -> CpuFeatures:
        fast = is_fast(self.kernels, precision, x.dtype, x.shape[2], feature_map.activation)
        return CpuFeatures(self.kernels, x, feature_map, fast, passes)

    def pairs(self, x: Tensor, x2: Tensor | None, precision: str) -> CpuPairs:
        return CpuPairs(self.kernels, x, x2)

    def inner(self, a: Tensor, b: Tensor | None, precision: str) -> Tensor:
        products = a.new_empty(*a.shape[:2], (a if b is None else b).shape[1])
        self.kernels.inner(a.shape[0], a, b, products, torch.get_num_threads())
        return products

    def solve(
        self,
        gram: Tensor,
        y: Tensor,
        ridge: Tensor,
        mask: Tensor | None,
        jitter: float,
        keep_factor: bool,
    ) -> Solution:
        tasks = y.shape[0]
        solution = Solution(
            alpha=y.new_empty(y.shape),
            logdet=y.new_empty(tasks),
            info=y.new_empty(tasks, dtype=torch.int32),
            jitter=y.new_empty(tasks),
            factor=y.new_empty(gram.shape) if keep_factor else None,
        )
        threads = torch.get_num_threads()
        self.kernels.solve(tasks, gram, y, ridge, mask, jitter, *solution, threads)
        return solution

    def substitute(self, factor: Tensor, y: Tensor, halfway: bool = False) -> Tensor:
        """(factor factorᵀ)⁻¹ y or, with ``halfway``, factor⁻¹ y."""
        alpha = y.new_empty(y.shape)
        self.kernels.substitute(y.shape[0], factor, y, alpha, halfway, torch.get_num_threads())
        return alpha

    def solve_triangular(self, triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
        if upper or y.shape[1] > SMALL_TRIANGLE:
            return torch.linalg.solve_triangular(triangle, y, upper=upper)
        return self.substitute(triangle, y, halfway=True)


def _module() -> ModuleType:
    """The compiled module, which must be available."""
    module = native.load("cpu")
    assert not isinstance(module, str), module
    return module

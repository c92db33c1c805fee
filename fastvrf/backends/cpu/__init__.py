"""The SIMD backend: allocates, and calls ``csrc/cpu``, which checks its operands."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor

from fastvrf._bases import HadamardDraws
from fastvrf.backends import native
from fastvrf.backends.cpu.pairs import CpuPairs
from fastvrf.backends.interface import FeatureMap, Gradients, Solution, Wanted

MANY_OUTPUTS = 256  # from which zᵀ values is faster in large blocks of a kept z than in its tiles
SMALL_TRIANGLE = 512  # up to which our substitution is faster than LAPACK's


@dataclass(slots=True)
class CpuFeatures:
    """Every product is one sweep over tiles of z, which a first sweep may keep for the others."""

    kernels: Any
    x: Tensor
    feature_map: FeatureMap
    passes: int
    z: Tensor | None = None
    slopes: Tensor | None = None  # of cosines alone: the other activations' follow from z

    def at(self, x: Tensor) -> "CpuFeatures":
        return CpuFeatures(self.kernels, x, self.feature_map, 1)

    def dense(self) -> Tensor:
        if self.z is None:
            self.passes = max(2, self.passes)
            self._sweep()
        assert self.z is not None
        return self.z

    def gram(self, other: Self | None) -> Tensor:
        tasks, n, _ = self.x.shape
        gram = self.x.new_empty(tasks, n, n if other is None else other.x.shape[1])
        if other is None and n <= self.kernels.fused_gram:
            self._sweep(gram=gram)
        else:
            second = None if other is None else other.dense()
            self.kernels.inner(tasks, self.dense(), second, gram, torch.get_num_threads())
        return gram

    def predict(self, weights: Tensor) -> Tensor:
        predicted = self.x.new_empty(*self.x.shape[:2], weights.shape[2])
        self._sweep(weights=weights, predicted=predicted)
        return predicted

    def project(self, values: Tensor) -> Tensor:
        projected = self._by_columns(self.feature_map.feature_count(), values.shape[2])
        if self.passes > 1 and values.shape[2] >= MANY_OUTPUTS:
            threads = torch.get_num_threads()
            self.kernels.inner(len(values), values.mT, self.dense().mT, projected.mT, threads)
        else:
            self._sweep(left=values, projected=projected)
        return projected

    def pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Gradients:
        tasks, n, d = self.x.shape
        x = mean = std = draws = bias = projected = None
        if wanted.points:
            x = self.x.new_empty(tasks, n, d)
        if wanted.points and self.feature_map.mean is not None:
            mean, std = self.x.new_empty(tasks, d), self.x.new_empty(tasks, d)
        if wanted.bases:
            bias = self.x.new_empty(self.feature_map.bias.shape)
            if isinstance(self.feature_map.draws, Tensor):
                draws = self._by_columns(bias.shape[1], d)
        if wanted.right:
            projected = self._by_columns(*right.shape[1:])
        grads = {"x_grad": x, "mean_grad": mean, "std_grad": std, "bias_grad": bias}
        self._sweep(left=left, right=right, projected=projected, draws_grad=draws, **grads)
        return Gradients(x, draws, bias, mean, std, projected)

    def _by_columns(self, rows: int, width: int) -> Tensor:
        """``[T, rows, width]``, laid out with the bases or features last, as the kernels write."""
        return self.x.new_empty_strided((len(self.x), rows, width), (rows * width, 1, rows))

    def _sweep(self, **operands: Tensor | None) -> None:
        filled = self.z is not None
        if not filled and self.passes > 1:
            self.z = self.x.new_empty(*self.x.shape[:2], self.feature_map.feature_count())
            if self.passes > 2 and self.feature_map.activation == "cos":
                self.slopes = torch.empty_like(self.z)
        x, stored, threads = self.x, (self.z, self.slopes, filled), torch.get_num_threads()
        draws, *rest = self.feature_map
        if isinstance(draws, HadamardDraws):  # the module then reads these in their place
            operands |= {"signs": draws.signs, "lengths": draws.lengths}
        self.kernels.sweep(x.shape[0], x, draws, *rest, *stored, operands, threads)


class CpuBackend:
    device_type = "cpu"
    workspace = 128 << 20
    keeps_features = True
    has_float64 = True

    @cached_property
    def kernels(self) -> Any:
        """Those of the widest instruction set that the processor has."""
        return _module().instruction_sets[0]

    def unavailable(self, device: torch.device | None = None) -> str | None:
        module = native.load("cpu")
        return module if isinstance(module, str) else None

    def describe(self) -> str:
        threads = torch.get_num_threads() if _module().openmp else "1 (this torch has no OpenMP)"
        return f"instruction set: {self.kernels.name}, threads: {threads}"

    def chunk_bytes(self) -> int:
        return min(self.workspace // 2, torch.get_num_threads() << 24)

    def features(
        self, x: Tensor, feature_map: FeatureMap, precision: str, passes: int = 1
    ) -> CpuFeatures:
        return CpuFeatures(self.kernels, x, feature_map, passes)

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
        tasks, threads = y.shape[0], torch.get_num_threads()
        solution = Solution(
            y.new_empty(y.shape),
            y.new_empty(tasks),
            y.new_empty(tasks, dtype=torch.int32),
            y.new_empty(tasks),
            y.new_empty(gram.shape) if keep_factor else None,
        )
        self.kernels.solve(tasks, gram, y, ridge, mask, jitter, *solution, threads)
        return solution

    def whole_pass(
        self,
        tasks: int,
        tensors: Mapping[str, Tensor],
        totals: dict[str, Tensor],
        backward: bool,
        scale: float,
        activation: str,
        jitter: float,
    ) -> None:
        """Fill in the totals of an operator's pass, in one call of ``csrc/cpu/passes.h``."""
        threads = torch.get_num_threads()
        self.kernels.whole_pass(
            tasks, tensors, totals, backward, scale, activation, jitter, threads
        )

    def substitute(self, factor: Tensor, y: Tensor, halfway: bool = False) -> Tensor:
        alpha = y.new_empty(y.shape)
        self.kernels.substitute(y.shape[0], factor, y, alpha, halfway, torch.get_num_threads())
        return alpha

    def solve_triangular(self, triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
        if upper or y.shape[1] > SMALL_TRIANGLE:
            return torch.linalg.solve_triangular(triangle, y, upper=upper)
        return self.substitute(triangle, y, halfway=True)


def _module() -> ModuleType:
    module = native.load("cpu")
    assert not isinstance(module, str), module
    return module

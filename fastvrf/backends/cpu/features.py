"""The feature matrix on a CPU: allocates, and calls ``csrc/cpu/sweep.h``."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from fastvrf._bases import HadamardDraws
from fastvrf.engine.interface import FeatureMap, Gradients, Wanted

MANY_OUTPUTS = 256  # from which zᵀ values is faster in large blocks of a kept z than in its tiles
NARROW = 16  # points up to this width have ill-conditioned grams, which would magnify the rounding


def is_fast(kernels: Any, precision: str, dtype: torch.dtype, width: int, activation: str) -> bool:
    """Whether features and their products are rounded to 16-bit integers."""
    return (
        precision == "fast"
        and dtype == torch.float32
        and width > NARROW
        and activation != "relu"  # a rounded phase may cross the kink, and the gradient jumps there
        and kernels.has_integer_products
    )


@dataclass(slots=True)
class CpuFeatures:
    """``Features`` whose every product is one sweep over tiles of z, which the first may keep."""

    kernels: Any
    x: Tensor
    feature_map: FeatureMap
    fast: bool
    passes: int
    z: Tensor | None = None
    slopes: Tensor | None = None  # of cosines alone: the other activations' follow from z

    def at(self, x: Tensor) -> "CpuFeatures":
        return CpuFeatures(self.kernels, x, self.feature_map, self.fast, passes=1)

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
            return gram
        z = self.dense()
        second = None if other is None else other.dense()
        threads = torch.get_num_threads()
        if self.fast:
            self.kernels.fast_gram(tasks, z, second, gram, self.feature_map.scale, threads)
        else:
            self.kernels.inner(tasks, z, second, gram, threads)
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
        self._sweep(
            left=left,
            right=right,
            projected=projected,
            x_grad=x,
            draws_grad=draws,
            bias_grad=bias,
            mean_grad=mean,
            std_grad=std,
        )
        return Gradients(x, draws, bias, mean, std, projected)

    def _by_columns(self, rows: int, width: int) -> Tensor:
        """``[T, rows, width]``, laid out with the bases or features last, as the kernels write."""
        return self.x.new_empty_strided((len(self.x), rows, width), (rows * width, 1, rows))

    def _sweep(self, **operands: Tensor | None) -> None:
        """Run the kernel that makes whichever products the operands ask for."""
        filled = self.z is not None
        if not filled and self.passes > 1:
            self.z = self.x.new_empty(*self.x.shape[:2], self.feature_map.feature_count())
            if self.passes > 2 and self.feature_map.activation == "cos":
                self.slopes = torch.empty_like(self.z)
        draws = self.feature_map.draws
        if isinstance(draws, HadamardDraws):  # the module then reads these in their place
            operands |= {"signs": draws.signs, "lengths": draws.lengths}
        self.kernels.sweep(
            self.x.shape[0],
            self.x,
            *self.feature_map,
            self.fast,
            self.z,
            self.slopes,
            filled,
            operands,
            torch.get_num_threads(),
        )

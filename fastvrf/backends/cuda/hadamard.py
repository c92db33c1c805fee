"""The feature matrix of ``HadamardDraws`` on a GPU.

A block is wider than any tile of a product, so each piece of z is stored and then multiplied.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

from torch import Tensor

from fastvrf._bases import HadamardDraws, block_size, rows_of
from fastvrf._triton.hadamard import HadamardInputs, hadamard_backward, hadamard_features
from fastvrf._triton.plan import Plan
from fastvrf._triton.product import product
from fastvrf.backends.cuda.pieces import FeaturesInPieces, Results, Window
from fastvrf.engine.interface import FeatureMap, Wanted


class HadamardFeatures(FeaturesInPieces):
    """``Features`` of ``HadamardDraws``, in pieces that start at a block of the draws."""

    def __init__(self, plan: Plan, x: Tensor, feature_map: FeatureMap) -> None:
        super().__init__(plan, x, feature_map)
        assert isinstance(feature_map.draws, HadamardDraws)
        self.draws = feature_map.draws
        self.grain = max(self.grain, block_size(x.shape[2]))

    def at(self, x: Tensor) -> Self:
        return type(self)(self.plan, x, self.map)

    @cached_property
    def inputs(self) -> HadamardInputs:
        return HadamardInputs.of(self.x, self.draws, self.map.bias, self.map.mean, self.map.std)

    def _stored(self) -> Tensor:
        return hadamard_features(self.inputs, self.activation, self.scale)

    def _pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Results:
        results: Results = {}
        if wanted.right and left is not None:
            results["right"] = self._project(left)
        if not (wanted.points or wanted.bases):
            return results
        grad = right.mT if left is None else product(self.plan, left, right.mT)
        of_x, sums, slopes = hadamard_backward(
            self.plan, self.inputs, self.activation, self.scale, grad, wanted.points, wanted.bases
        )
        results |= self._of_points(of_x, sums)
        return results if slopes is None else results | {"bias": slopes.sum(1)}

    def _pieces(self, windows: list[Window]) -> Iterator[Self]:
        for window in windows:
            feature_map = self._map_of(window, rows_of(self.draws, window.D))
            yield type(self)(self.plan, self.x[window.T, window.n], feature_map)

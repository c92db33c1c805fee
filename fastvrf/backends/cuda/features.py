"""The feature matrix of dense draws on a GPU: which kernels serve each product.

No feature outlives its product, since computing it again costs less than storing and loading it.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

from torch import Tensor

from fastvrf._triton.backward import backward, can_fuse
from fastvrf._triton.features import cosine_pairs, features, like_pairs
from fastvrf._triton.gram import fits_one_tile, gram
from fastvrf._triton.inputs import AnyInputs, Inputs, RoundedInputs, SplitDraws, SplitInputs
from fastvrf._triton.matrix import align
from fastvrf._triton.pair_product import pair_product
from fastvrf._triton.plan import Plan
from fastvrf._triton.predict import OUTPUTS, predict
from fastvrf._triton.product import product
from fastvrf._triton.split import halves
from fastvrf.backends.cuda.pieces import FeaturesInPieces, Results, Window
from fastvrf.engine.interface import FeatureMap, Wanted

# Draws that meet no more points than this are read about once. To split them beforehand would move
# four times their bytes, so the main loop does it.
FEW_POINTS = 128
LITTLE_WORK = 1 << 22  # terms for each processor, which take less time than the launches that split


class Draws:
    """The forms of the draws that kernels read. Each is made once, for all sets of points."""

    def __init__(self, values: Tensor) -> None:
        self.shared = values.stride(0) == 0 or len(values) == 1
        self.values = values[:1] if self.shared else values

    @cached_property
    def aligned(self) -> Tensor:
        """The draws, with their rows aligned for the kernels."""
        return align(self.values)

    @cached_property
    def split(self) -> SplitDraws:
        """The draws as float16 pairs."""
        return SplitDraws.of(self.aligned)


class CudaFeatures(FeaturesInPieces):
    """``Features`` of dense draws, by fused kernels wherever the outputs are few."""

    def __init__(
        self, plan: Plan, x: Tensor, feature_map: FeatureMap, draws: Draws | None = None
    ) -> None:
        super().__init__(plan, x, feature_map)
        assert isinstance(feature_map.draws, Tensor)
        self.values = feature_map.draws
        self.draws = draws or Draws(feature_map.draws)
        self.shared = self.draws.shared
        self.fused = plan.for_width(x.shape[2]).for_activation(self.activation)
        self.splits = self._splits(x.shape[1])
        # Stored features are multiplied at 11 bits only if the fused kernels round them too.
        self.of_stored = plan if self.fused.precision == "fast" else plan.at_full_precision()
        # Whether a z that is stored is float16 pairs, which hold only what lies within ±1.
        self.as_pairs = plan.precision != "ieee" and self.activation != "relu"

    def at(self, x: Tensor) -> Self:
        return type(self)(self.plan, x, self.map, self.draws)

    def gram(self, other: Self | None) -> Tensor:
        n = self.x.shape[1]
        if other is not None or not fits_one_tile(self.fused, n):
            return super().gram(other)

        def fused_gram(piece: Self, window: Window) -> Tensor:
            return gram(piece.fused, piece.inputs, piece.scale)

        return self._total("gram", fused_gram, together=n)

    def _stores_for(self, operand: Tensor) -> bool:
        # For many outputs it pays to store z, and multiply it in large tiles.
        return operand.shape[2] > OUTPUTS

    def _stores_to_pull_back(self, left: Tensor | None, wanted: Wanted) -> bool:
        return wanted.bases or (wanted.right and left is not None and self._stores_for(left))

    def _splits(self, n: int) -> bool:
        points = n * (len(self.x) if self.shared else 1)
        terms = len(self.x) * n * self.values.shape[1:].numel()
        pays = points > FEW_POINTS and terms > LITTLE_WORK * self.plan.processors
        return pays and self.fused.precision != "ieee"

    def _splits_points(self, n: int) -> bool:
        return self._splits(n) or self.fused.precision == "fast"

    @cached_property
    def inputs(self) -> AnyInputs:
        """The points and the feature map, in the form that the fused kernels read."""
        bias, mean, std = self.map.bias, self.map.mean, self.map.std
        if self.splits:
            return SplitInputs.of(self.points, self.draws.split, bias, mean, std)
        draws = self.draws.aligned.expand(len(self.x), -1, -1)
        kind = RoundedInputs if self.fused.precision == "fast" else Inputs
        return kind.of(self.points, draws, bias, mean, std)

    def _stored(self) -> Tensor:
        return features(self.fused, self.inputs, self.scale)

    def _stored_gram(self, other: Self | None) -> Tensor:
        if not self.as_pairs:
            return super()._stored_gram(other)
        z = cosine_pairs(self.fused, self.inputs)
        second = cosine_pairs(other.fused, other.inputs) if other else z
        return pair_product(self.of_stored, z, second, self.scale * self.scale)

    def _predict(self, weights: Tensor) -> Tensor:
        if not self._stores_for(weights):
            return predict(self.fused, self.inputs, self.scale, weights)
        if not self.as_pairs:
            return super()._predict(weights)
        pairs, terms = halves(align(like_pairs(self.fused, weights.mT)))
        z = cosine_pairs(self.fused, self.inputs)
        return pair_product(self.of_stored, z, pairs, self.scale, terms)

    def _project(self, values: Tensor) -> Tensor:
        if self._stores_for(values):
            return super()._project(values)
        return backward(self.fused, self.inputs, self.scale, values, None, project=True).right.mT

    def _fuses(self, left: Tensor, width: int) -> bool:
        """Whether one kernel can make both zᵀ left and this many columns of x's gradient."""
        return not self._stores_for(left) and can_fuse(self.fused, self.inputs, width, left)

    def _pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Results:
        results: Results = {}
        width = self.x.shape[2] if wanted.points else 0
        project = wanted.right and left is not None
        if left is not None and project and not self._fuses(left, width):
            results["right"] = self._project(left)
            project = False
        if not (width or project or wanted.bases):
            return results
        of_x, sums, of_right, slopes = backward(
            self.fused, self.inputs, self.scale, left, right, width, project, wanted.bases
        )
        results |= self._of_points(of_x, sums)
        if of_right is not None:
            results["right"] = of_right.mT
        if slopes is not None:
            of_draws = product(self.plan, slopes.mT, self.x)
            if self.map.std is not None:
                of_draws.mul_(self.map.std[:, None])
            results["draws"] = of_draws
            results["bias"] = slopes.sum(1)
        return results

    def _pieces(self, windows: list[Window]) -> Iterator[Self]:
        # One after another, pieces with the same draws use the same ``Draws``.
        last = None
        for window in windows:
            part = self.values[window.T, window.D]
            if (key := (window.D, self.shared or window.T)) != last:
                last = key
                whole = self.shared and part.shape[1] == self.values.shape[1]
                draws = self.draws if whole else Draws(part)
            x = self.x[window.T, window.n]
            yield type(self)(self.plan, x, self._map_of(window, part), draws)

"""A feature matrix on a GPU, cut into pieces whose temporaries fit, and their results added up.

``Call.cut`` has already bounded what a pass holds between its products. The pieces bound what one
product needs inside, which only the backend knows: float16 pairs, and z where no kernel fuses it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

from torch import Tensor

from fastvrf._activations import add_to_features, features_of, features_per_basis
from fastvrf._bases import HadamardDraws
from fastvrf._triton.gaussian import gaussian_gradients
from fastvrf._triton.matrix import align
from fastvrf._triton.plan import Plan
from fastvrf._triton.product import product
from fastvrf._triton.split import padded
from fastvrf.engine.chunking import chunks, row_chunks
from fastvrf.engine.interface import FeatureMap, Gradients, Wanted

ALL = slice(None)
Results = dict[str, Tensor | None]
# Which of the points (n), bases (D) and features (F) each result has, after the tasks. It sums over
# the rest.
AXES = {
    "z": "nF",
    "gram": "",
    "predictions": "n",
    "x": "n",
    "mean": "",
    "std": "",
    "draws": "D",
    "bias": "D",
    "right": "F",
}


class Window(NamedTuple):
    """The tasks, points and bases of one piece."""

    T: slice = ALL
    n: slice = ALL
    D: slice = ALL


class FeaturesInPieces(ABC):
    """``Features`` in pieces, each of which stores its z unless a subclass has a fused kernel."""

    grain = 128  # of the bases in a piece
    shared = True  # whether all tasks have the same draws

    def __init__(self, plan: Plan, x: Tensor, feature_map: FeatureMap) -> None:
        self.plan = plan
        self.x = x
        self.map = feature_map
        self.scale = float(feature_map.scale)
        self.activation = feature_map.activation

    @abstractmethod
    def at(self, x: Tensor) -> Self: ...

    def dense(self) -> Tensor:
        return self._total("z", lambda piece, _: piece._stored()).contiguous()

    def gram(self, other: Self | None) -> Tensor:
        def stored(piece: Self, window: Window) -> Tensor:
            return piece._stored_gram(None if other is None else piece.at(other.x[window.T]))

        rows = self.x.shape[1] + (0 if other is None else other.x.shape[1])
        return self._total("gram", stored, stores=True, together=rows)

    def predict(self, weights: Tensor) -> Tensor:
        def part(piece: Self, window: Window) -> Tensor:
            return piece._predict(self._rows_of(weights, window))

        return self._total("predictions", part, stores=self._stores_for(weights))

    def project(self, values: Tensor) -> Tensor:
        def part(piece: Self, window: Window) -> Tensor:
            return piece._project(values[window.T, window.n])

        return self._total("right", part, stores=self._stores_for(values))

    def pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Gradients:
        def part(piece: Self, window: Window) -> Results:
            rows = self._rows_of(right, window)
            if left is None:
                return piece._pull_back(None, rows[..., window.n], wanted)
            return piece._pull_back(left[window.T, window.n], rows, wanted)

        totals = self._totals(part, stores=self._stores_to_pull_back(left, wanted))
        if wanted.right and left is None:
            totals["right"] = self.dense().mT
        return Gradients(*map(totals.get, Gradients._fields))

    # One piece.

    @abstractmethod
    def _stored(self) -> Tensor:
        """This piece's z."""

    @abstractmethod
    def _pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Results:
        """This piece's share of ``pull_back``, by the names of ``Gradients``."""

    def _stores_for(self, operand: Tensor) -> bool:
        """Whether z is stored for a product with this operand."""
        return True

    def _stores_to_pull_back(self, left: Tensor | None, wanted: Wanted) -> bool:
        """Whether these gradients take a temporary of z's size."""
        return True

    def _splits(self, n: int) -> bool:
        """Whether points and draws are split into float16 pairs, at n points in each task."""
        return False

    def _splits_points(self, n: int) -> bool:
        """Whether the points are made into float16 pairs, with the draws or without."""
        return False

    @cached_property
    def points(self) -> Tensor:
        """x, with its rows aligned for the kernels."""
        return align(self.x)

    def _stored_gram(self, other: Self | None) -> Tensor:
        """This piece's share of ``gram``, from its stored z."""
        z = self._stored()
        return product(self.plan, z, (other._stored() if other else z).mT, other is None)

    def _predict(self, weights: Tensor) -> Tensor:
        """This piece's share of ``predict``."""
        return product(self.plan, self._stored(), weights)

    def _project(self, values: Tensor) -> Tensor:
        """This piece's share of ``project``."""
        return product(self.plan, self._stored().mT, values)

    def _of_points(self, of_x: Tensor | None, sums: Tensor | None) -> Results:
        """The gradients of x, mean and std, from slopes · draws and the sums of the slopes."""
        mean, std = self.map.mean, self.map.std
        if of_x is None or sums is None or mean is None or std is None:
            return {"x": of_x}
        gradients = gaussian_gradients(self.points, mean, std, of_x, sums)
        return dict(zip(("x", "mean", "std"), gradients, strict=True))

    # All pieces.

    @abstractmethod
    def _pieces(self, windows: list[Window]) -> Iterator[Self]:
        """The features of each window."""

    def _map_of(self, window: Window, draws: Tensor | HadamardDraws) -> FeatureMap:
        """The window's part of the feature map, given its draws."""
        mean, std = self.map.mean, self.map.std
        return FeatureMap(
            draws=draws,
            bias=self.map.bias[window.T, window.D],
            mean=None if mean is None else mean[window.T],
            std=None if std is None else std[window.T],
            scale=self.scale,
            activation=self.activation,
        )

    def _rows_of(self, matrix: Tensor, window: Window) -> Tensor:
        """The window's part of ``[T, F, width]``."""
        return features_of(matrix[window.T], 1, window.D, self.activation)

    def _total(
        self,
        name: str,
        part: Callable[[Self, Window], Tensor],
        stores: bool = False,
        together: int = 0,
    ) -> Tensor:
        """``_totals``, for a product with one result."""
        total = self._totals(lambda *piece: {name: part(*piece)}, stores, together)[name]
        assert total is not None
        return total

    def _totals(
        self, part: Callable[[Self, Window], Results], stores: bool, together: int = 0
    ) -> Results:
        """The results of ``part`` on each piece, added up. See ``_windows`` for the others."""
        windows = list(self._windows(stores, together))
        if len(windows) == 1:
            return part(self, Window())
        sizes = {"T": len(self.x), "n": self.x.shape[1], "D": self.map.bias.shape[1]}
        sizes["F"] = self.map.feature_count()
        totals: dict[str, Tensor] = {}
        for window, piece in zip(windows, self._pieces(windows), strict=True):
            for name, value in part(piece, window).items():
                if value is None:
                    continue
                axes = "T" + AXES[name]
                if name not in totals:
                    whole = [sizes[axis] for axis in axes]
                    totals[name] = value.new_zeros(*whole, *value.shape[len(axes) :])
                total = totals[name][tuple(getattr(window, axis, ALL) for axis in axes)]
                if "F" in axes:
                    add_to_features(total, axes.index("F"), window.D, self.activation, value)
                else:
                    total.add_(value)
        return dict(totals)

    def _windows(self, stores: bool, together: int) -> Iterator[Window]:
        """Pieces whose pairs, and whose z if the product ``stores`` it, each fit in a temporary.

        A gram needs ``together`` rows of each task at once, and so is cut along the bases instead.
        """
        count, n, d = self.x.shape
        room = self.plan.scratch // self.x.itemsize
        # The numbers in the float16 pairs of one basis and of one point, and in z for both.
        of_basis = padded(d) if self._splits(max(n, together)) else 0
        of_point = padded(d) if self._splits_points(max(n, together)) else 0
        stored = features_per_basis(self.activation) if stores else 0

        each_basis = max(of_basis, together * stored)
        for bases in chunks(self.map.bias.shape[1], room=room, each=each_basis, grain=self.grain):
            length = padded(bases.stop - bases.start)
            each_row = max(of_point, length * stored)
            rows = room // each_row if each_row else count * n
            if together:
                rows = max(rows // together, 1) * n
            if of_basis and not self.shared:
                rows = min(rows, max(room // (length * of_basis), 1) * n)
            for tasks, points in row_chunks(count, n, room=rows):
                yield Window(tasks, points, bases)

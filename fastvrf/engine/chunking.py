"""One pass of an operator on a native backend: its tensors, cut into parts that bound memory."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._activations import add_to_features, features_of, features_per_basis
from fastvrf._bases import HadamardDraws, block_size, rows_of
from fastvrf.backends.interface import Backend, FeatureMap, Features, Gradients, Wanted
from fastvrf.backends.stacked import StackedFeatures
from fastvrf.engine.shapes import BASES, DIMS, POINTS, Layout

_ALL = slice(None)
# A row counts for this many numbers beside its gradient, which also keeps sums over rows short.
ROW_WORKSPACE = 64
FEWEST = 64  # rows or bases in a part, which has a multiple: whole tiles, and aligned addresses
STACKED_POINTS = 2  # a task's points for each column, up to which its z is cheaper than a gradient


class Options(NamedTuple):
    backend: str
    precision: str
    scale: float | None
    jitter: float
    activation: str = "cos"

    def scale_for(self, layout: Layout) -> float:
        return math.sqrt(2 / layout.sizes.get("F", 2)) if self.scale is None else self.scale


@dataclass(slots=True)
class Call:
    """Tensors by name, each with one task dimension, and the totals that a pass adds to.

    A forward pass adds to results, and a backward pass to the gradients of inputs. A part made by
    ``cut`` sees its own window of every tensor, and adds to the same window of the totals.
    """

    backend: Backend
    options: Options
    layout: Layout
    tensors: dict[str, Tensor]
    needs: Collection[str]  # the totals to make
    totals: dict[str, Tensor]
    window: dict[str, slice]

    def __getitem__(self, name: str) -> Tensor:
        tensor = self.tensors[name]
        if not self.window:
            return tensor
        tensor = tensor[self._index(name)]
        if axis := self._cut_features(name):
            return features_of(tensor, axis, self.window["D"], self.options.activation)
        return tensor

    def get(self, name: str) -> Tensor | None:
        return self[name] if name in self.tensors else None

    def size(self, letter: str) -> int:
        if letter == "F":
            return features_per_basis(self.options.activation) * self.size("D")
        window = self.window.get(letter)
        return window.stop - window.start if window else self.layout.sizes[letter]

    def grain(self, letter: str) -> int:
        """Each part along this dimension starts at a multiple of it."""
        if letter == "D" and "signs" in self.tensors:
            return block_size(self.layout.sizes["d"])
        return 1 if letter == "T" else FEWEST

    def cut(self, letter: str, each: int, budget: int | None = None) -> list["Call"]:
        """Even parts along a dimension of which one index takes ``each`` numbers of workspace.

        Along the bases, that is for each feature. A part takes ``budget`` bytes at most, by default
        what the backend is fastest with.
        """
        size = self.layout.sizes[letter]
        each *= self.layout.dtype.itemsize * (1 if letter == "T" else self.size("T"))
        if letter == "D":
            each *= features_per_basis(self.options.activation)
        budget = budget or self.backend.chunk_bytes()
        if size * each <= budget:
            return [self]
        grain = self.grain(letter)
        most = max(1, budget // (each * grain)) * grain
        step = math.ceil(size / math.ceil(size / most) / grain) * grain
        windows = (slice(start, min(start + step, size)) for start in range(0, size, step))
        return [replace(self, window=self.window | {letter: window}) for window in windows]

    def blocks(self, each: int) -> list["Call"]:
        """Parts over tasks and then bases. A feature takes ``each`` numbers, and its gradient."""
        whole = (each + self.gradient_width()) * self.layout.sizes["F"]
        groups = self.cut("T", whole + self.point_numbers())
        return [part for group in groups for part in group.cut("D", each + group.gradient_width())]

    def point_numbers(self) -> int:
        """What one task's gradients of its points take, before those that are shared are summed."""
        sizes = self.layout.sizes
        return (sizes.get("n", 0) + sizes["m"]) * sizes["d"]

    def pair_numbers(self) -> int:
        """What one task's exact gram takes: copies of the points, their gradients, and grams."""
        n, m, d = (self.layout.sizes[letter] for letter in "nmd")
        return (n + m) * (2 * d + ROW_WORKSPACE) + 3 * n * m

    def rows(self, letter: str) -> list["Call"]:
        """Parts over the points, for ``pull_back``."""
        return self.cut(letter, self.size("d") + ROW_WORKSPACE)

    def add(self, name: str, part: Tensor | None) -> None:
        """Add to a total, if it is needed. ``part`` may be written to later."""
        if part is None or name not in self.needs:
            return
        index, shared = self._index(name) if self.window else (), name in self.layout.shared
        if shared and len(part) > 1:
            part = sum_of_tasks(part)
        if shared and index:
            index = (_ALL, *index[1:])
        axis = self._cut_features(name)
        if name not in self.totals:
            if index.count(_ALL) == len(index) and not axis:
                self.totals[name] = part
                return
            sizes = [self.layout.sizes[letter] for letter in DIMS[name]]
            self.totals[name] = part.new_zeros(1 if shared else self.layout.sizes["T"], *sizes)
        total = self.totals[name][index]
        if axis:
            add_to_features(total, axis, self.window["D"], self.options.activation, part)
        else:
            total.add_(part)

    def real_rows(self, rows: Tensor) -> Tensor:
        """``[T, n, ...]`` with zeros for the masked points, whatever they held."""
        return torch.where(self["mask"][..., None], rows, 0) if "mask" in self.tensors else rows

    def weighted_rows(self, rows: Tensor) -> Tensor:
        """``real_rows``, each times the root of its weight."""
        rows, weights = self.real_rows(rows), self.get("sample_weight")
        return rows if weights is None else rows.mul_(weights.to(rows.dtype).sqrt()[..., None])

    def features(self, points: str, passes: int = 1, masked: bool = True) -> Features:
        x = self.real_rows(self["x"]) if points == "x" and masked else self[points]
        scale, activation = self.options.scale_for(self.layout), self.options.activation
        feature_map = FeatureMap(
            self._draws(), self["bias"], self.get("mean"), self.get("std"), scale, activation
        )
        if self._stacks():
            return StackedFeatures(self.backend, x, feature_map, self.options.precision)
        return self.backend.features(x, feature_map, self.options.precision, passes)

    def queries(self, support: Features | None) -> Features:
        """z(query), which may share work with z(x)."""
        return self.features("query") if support is None else support.at(self["query"])

    def inner(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        return self.backend.inner(a, b, self.options.precision)

    def wants(self, points: str) -> Wanted:
        """Which of the gradients that pass through z(points) are needed."""
        needs = self.needs
        return Wanted(
            points in needs or "mean" in needs or "std" in needs,
            "omega" in needs or "bias" in needs,
        )

    def gradient_width(self) -> int:
        """The numbers that one basis of one task takes for the gradient of the bases."""
        if not self.wants("x").bases:
            return 0
        width = self.layout.sizes["d"] + 1 if "omega" in self.tensors else 1
        return (
            3 * point_count(self.layout) + math.ceil(width / self.size("T"))
            if self._stacks()
            else width
        )

    def pull_back(self, points: str, z: Features, left: Tensor | None, right: Tensor) -> None:
        """Add the gradients that follow from left rightᵀ, the gradient of z = z(points)."""
        wanted = self.wants(points)
        if any(wanted):
            self._add_gradients(points, z.pull_back(left, right, wanted))

    def pull_back_predictions(self, weights: Tensor, support: Features | None = None) -> Tensor:
        """Add the gradients that follow from that of z(query) weights, and return the weights'."""
        wanted, total = self.wants("query"), None
        for part in self.rows("m"):
            z, grad = part.queries(support), part["predictions.grad"]
            if any(wanted):
                gradients = z.pull_back(grad, weights, wanted._replace(right=True))
                part._add_gradients("query", gradients)
            term = gradients.right if any(wanted) else z.project(grad)
            assert term is not None
            total = term if total is None else total.add_(term)
        assert total is not None
        return total

    def _draws(self) -> Tensor | HadamardDraws:
        if "omega" in self.tensors:
            return self["omega"]
        draws = HadamardDraws(self.tensors["signs"][0], self.tensors["lengths"][0], self.size("d"))
        return rows_of(draws, self.window["D"]) if "D" in self.window else draws

    def _stacks(self) -> bool:
        """Whether the gradient of shared bases comes from all tasks' points at once."""
        wanted = "omega" in self.needs or "bias" in self.needs
        return wanted and "omega" in self.tensors and stacking_pays(self.layout)

    def _add_gradients(self, points: str, gradients: Gradients) -> None:
        for name, part in zip((points, "omega", "bias", "mean", "std"), gradients, strict=False):
            self.add(name, part)

    def _index(self, name: str) -> tuple[slice, ...]:
        return tuple(self.window.get(letter, _ALL) for letter in "T" + DIMS[name])

    def _cut_features(self, name: str) -> int:
        """The tensor's axis of features if it has one and the bases are cut, and otherwise 0."""
        return DIMS[name].find("F") + 1 if "D" in self.window else 0


def point_count(layout: Layout) -> int:
    """In one task, of all kinds."""
    given = layout.own + layout.shared
    return sum(layout.sizes[DIMS[name][0]] for name in POINTS if name in given)


def stacking_pays(layout: Layout) -> bool:
    """Whether tasks share their bases, and have too few points to make a gradient of them each."""
    shared = layout.sizes["T"] > 1 and not any(name in layout.own for name in BASES)
    return shared and point_count(layout) <= STACKED_POINTS * (layout.sizes["d"] + 1)


def sum_of_tasks(part: Tensor) -> Tensor:
    """In the order of memory, which is far faster where a backend puts the bases last."""
    if part.dim() == 3 and part.stride(2) > part.stride(1):
        return part.mT.sum(0, keepdim=True).mT
    return part.sum(0, keepdim=True)

"""What an operator's pass works on: its tensors and results, and parts of them that fit memory."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from fastvrf._activations import add_to_features, features_of, features_per_basis
from fastvrf._bases import HadamardDraws, block_size, rows_of
from fastvrf.engine.chunking import chunks
from fastvrf.engine.interface import Backend, FeatureMap, Features, Gradients, Wanted
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import BASES, DIMS, POINTS, Layout, Tensors
from fastvrf.engine.stacked import StackedFeatures

_ALL = slice(None)
# A row counts for this many numbers beside its gradient, which also keeps sums over rows short.
ROW_WORKSPACE = 64
GRAIN = 64  # a part's rows or bases start at a multiple: whole tiles, and aligned addresses
STACKED_POINTS = 2  # a task's points for each column, up to which its z is cheaper than a gradient


@dataclass(slots=True)
class Call:
    """Tensors by name, each with one task dimension, and the results that a pass adds to.

    The results of a backward pass are gradients, under the names of the inputs. A part made by
    ``cut`` sees its own window of every tensor, and adds to the same window of the results.
    """

    backend: Backend
    options: Options
    layout: Layout
    tensors: Tensors
    needs: Collection[str]  # the results to make
    results: Tensors = field(default_factory=dict)
    window: dict[str, slice] = field(default_factory=dict)  # by letter; empty for the whole

    def __getitem__(self, name: str) -> Tensor:
        tensor = self.tensors[name]
        if not self.window:
            return tensor
        tensor = tensor[self._index(name)]
        if axis := self._axis_of_cut_features(name):
            return features_of(tensor, axis, self.window["D"], self.options.activation)
        return tensor

    def get(self, name: str) -> Tensor | None:
        """The tensor's window, or None if the call has no such tensor."""
        return self[name] if name in self.tensors else None

    def size(self, letter: str) -> int:
        """The window's length along the dimension of this letter."""
        if letter == "F":
            return features_per_basis(self.options.activation) * self.size("D")
        window = self.window.get(letter)
        return window.stop - window.start if window else self.layout.sizes[letter]

    def grain(self, letter: str) -> int:
        """The number at a multiple of which each part along this dimension starts."""
        if letter == "D" and "signs" in self.tensors:
            return block_size(self.layout.sizes["d"])
        return 1 if letter == "T" else GRAIN

    def cut(self, letter: str, each: int, budget: int | None = None) -> list["Call"]:
        """Even parts along a dimension of which one index takes ``each`` numbers of workspace.

        Along the bases, that is for each feature. A part takes ``budget`` bytes at most, by default
        what the backend is fastest with.
        """
        size = self.layout.sizes[letter]
        bytes_each = each * self.layout.dtype.itemsize
        if letter != "T":
            bytes_each *= self.size("T")
        if letter == "D":
            bytes_each *= features_per_basis(self.options.activation)
        budget = budget or self.backend.chunk_bytes()
        if size * bytes_each <= budget:
            return [self]
        windows = chunks(size, room=budget, each=bytes_each, grain=self.grain(letter))
        return [replace(self, window=self.window | {letter: window}) for window in windows]

    def blocks(self, each: int) -> list["Call"]:
        """Parts over tasks and then bases. A feature takes ``each`` numbers, and its gradient."""
        whole = (each + self.gradient_width()) * self.layout.sizes["F"]
        groups = self.cut("T", whole + self.point_numbers())
        return [part for group in groups for part in group.cut("D", each + group.gradient_width())]

    def point_numbers(self) -> int:
        """The numbers in one task's gradients of its points, before shared ones are summed."""
        sizes = self.layout.sizes
        return (sizes.get("n", 0) + sizes["m"]) * sizes["d"]

    def pair_numbers(self) -> int:
        """The numbers that one task's exact gram takes: its points, their gradients, and grams."""
        sizes = self.layout.sizes
        n, m, d = sizes["n"], sizes["m"], sizes["d"]
        return (n + m) * (2 * d + ROW_WORKSPACE) + 3 * n * m

    def rows(self, letter: str) -> list["Call"]:
        """Cut this dimension of points into parts small enough for ``pull_back``."""
        return self.cut(letter, self.size("d") + ROW_WORKSPACE)

    def add(self, name: str, part: Tensor | None) -> None:
        """Add to this window of a result, if that is needed. ``part`` may be written to later."""
        if part is None or name not in self.needs:
            return
        index = self._index(name) if self.window else ()
        shared = name in self.layout.shared
        if shared and len(part) > 1:
            part = sum_of_tasks(part)
        if shared and index:
            index = (_ALL, *index[1:])
        axis = self._axis_of_cut_features(name)
        if name not in self.results:
            if index.count(_ALL) == len(index) and not axis:
                self.results[name] = part
                return
            sizes = [self.layout.sizes[letter] for letter in DIMS[name]]
            self.results[name] = part.new_zeros(1 if shared else self.layout.sizes["T"], *sizes)
        total = self.results[name][index]
        if axis:
            add_to_features(total, axis, self.window["D"], self.options.activation, part)
        else:
            total.add_(part)

    def real_rows(self, rows: Tensor) -> Tensor:
        """``[T, n, ...]`` with zeros for the masked points, whatever they held."""
        return torch.where(self["mask"][..., None], rows, 0) if "mask" in self.tensors else rows

    def weighted_rows(self, rows: Tensor) -> Tensor:
        """``real_rows``, each times the root of its weight."""
        rows = self.real_rows(rows)
        weights = self.get("sample_weight")
        return rows if weights is None else rows.mul_(weights.to(rows.dtype).sqrt()[..., None])

    def features(self, points: str, passes: int = 1, masked: bool = True) -> Features:
        """z of the points of this name. ``passes`` is as for ``Backend.features``.

        The masked rows of x count as zeros, unless ``masked`` is False.
        """
        x = self.real_rows(self["x"]) if points == "x" and masked else self[points]
        feature_map = FeatureMap(
            draws=self._draws(),
            bias=self["bias"],
            mean=self.get("mean"),
            std=self.get("std"),
            scale=self.options.scale_for(self.layout),
            activation=self.options.activation,
        )
        if self._stacks():
            return StackedFeatures(self.backend, x, feature_map, self.options.precision)
        return self.backend.features(x, feature_map, self.options.precision, passes)

    def queries(self, support: Features | None) -> Features:
        """z(query), which may share work with z(x)."""
        return self.features("query") if support is None else support.at(self["query"])

    def inner(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        """a bᵀ, or a aᵀ, by the backend."""
        return self.backend.inner(a, b, self.options.precision)

    def wants(self, points: str) -> Wanted:
        """Which of the gradients that pass through z(points) are needed."""
        needs = self.needs
        return Wanted(
            points=points in needs or "mean" in needs or "std" in needs,
            bases="omega" in needs or "bias" in needs,
        )

    def gradient_width(self) -> int:
        """The numbers that one basis of one task takes for the gradient of the bases."""
        if not self.wants("x").bases:
            return 0
        width = self.layout.sizes["d"] + 1 if "omega" in self.tensors else 1
        if self._stacks():
            return 3 * point_count(self.layout) + math.ceil(width / self.size("T"))
        return width

    def pull_back(self, points: str, z: Features, left: Tensor | None, right: Tensor) -> None:
        """Add the gradients that follow from left rightᵀ, the gradient of z = z(points)."""
        wanted = self.wants(points)
        if any(wanted):
            self._add_gradients(points, z.pull_back(left, right, wanted))

    def pull_back_predictions(self, weights: Tensor, support: Features | None = None) -> Tensor:
        """Add the gradients that follow from that of z(query) weights, and return the weights'."""
        wanted = self.wants("query")
        total = None
        for part in self.rows("m"):
            z = part.queries(support)
            grad = part["predictions.grad"]
            if any(wanted):
                gradients = z.pull_back(grad, weights, wanted._replace(right=True))
                part._add_gradients("query", gradients)
                term = gradients.right
            else:
                term = z.project(grad)
            assert term is not None
            total = term if total is None else total.add_(term)
        assert total is not None
        return total

    def _draws(self) -> Tensor | HadamardDraws:
        """The window's draws, dense or Hadamard."""
        if "omega" in self.tensors:
            return self["omega"]
        draws = HadamardDraws(self.tensors["signs"][0], self.tensors["lengths"][0], self.size("d"))
        return rows_of(draws, self.window["D"]) if "D" in self.window else draws

    def _stacks(self) -> bool:
        """Whether the gradient of shared bases comes from all tasks' points at once."""
        wanted = "omega" in self.needs or "bias" in self.needs
        return wanted and "omega" in self.tensors and stacking_pays(self.layout)

    def _add_gradients(self, points: str, gradients: Gradients) -> None:
        """Add what ``Features.pull_back`` gave for the points of this name."""
        for name, part in zip((points, "omega", "bias", "mean", "std"), gradients, strict=False):
            self.add(name, part)

    def _index(self, name: str) -> tuple[slice, ...]:
        """The window as an index into the tensor of this name."""
        return tuple(self.window.get(letter, _ALL) for letter in "T" + DIMS[name])

    def _axis_of_cut_features(self, name: str) -> int:
        """The tensor's axis of features if it has one and the bases are cut, and otherwise 0."""
        return DIMS[name].find("F") + 1 if "D" in self.window else 0


def point_count(layout: Layout) -> int:
    """The number of points in one task: support, queries and x2 together."""
    given = layout.own + layout.shared
    return sum(layout.sizes[DIMS[name][0]] for name in POINTS if name in given)


def stacking_pays(layout: Layout) -> bool:
    """Whether tasks share their bases, and have too few points to make a gradient of them each."""
    shared = layout.sizes["T"] > 1 and not any(name in layout.own for name in BASES)
    return shared and point_count(layout) <= STACKED_POINTS * (layout.sizes["d"] + 1)


def sum_of_tasks(part: Tensor) -> Tensor:
    """Sum over the tasks in the order of memory, which is far faster if the bases lie last."""
    if part.dim() == 3 and part.stride(2) > part.stride(1):
        return part.mT.sum(0, keepdim=True).mT
    return part.sum(0, keepdim=True)

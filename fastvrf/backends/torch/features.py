"""The feature matrix in torch operations: a tile is made, multiplied, and dropped or kept.

Tiles hold bare cosines and sines. The scale is applied to their products, which are smaller.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fastvrf._bases import HadamardDraws, block_size, rows_of
from fastvrf.backends.interface import FeatureMap, Gradients, Wanted
from fastvrf.backends.torch import hadamard
from fastvrf.backends.torch.products import add_lower_gram, mirrored, product
from fastvrf.backends.torch.tiles import even_slices, row_groups

FEWEST_BASES = 512  # in a tile, before its rows are cut instead
MOST_BASES = 2048  # a library may add a sum's terms one by one, and so lose digits in a long one
GRAIN = 64


class Tile(NamedTuple):
    tasks: slice
    rows: slice
    bases: slice
    cos: Tensor  # [tasks, rows, bases]; either may be left as the phases if it was not asked for
    sin: Tensor


@dataclass(slots=True)
class TorchFeatures:
    x: Tensor
    feature_map: FeatureMap
    passes: int
    tile_numbers: int
    kept: list[Tile] | None = None

    def at(self, x: Tensor) -> "TorchFeatures":
        return TorchFeatures(x, self.feature_map, 1, self.tile_numbers)

    def dense(self) -> Tensor:
        z = self.x.new_empty(*self.x.shape[:2], self.feature_map.bias.shape[1])
        for tasks, rows, bases, cos, _ in self._tiles():
            torch.mul(cos, self.feature_map.scale, out=z[tasks, rows, bases])
        return z

    def gram(self, other: Self | None) -> Tensor:
        if other is not None:
            return product(self.dense(), other.dense().mT)
        lower = self.x.new_zeros(*self.x.shape[:2], self.x.shape[1])
        for tile in self._tiles(whole_tasks=True):
            add_lower_gram(lower[tile.tasks], tile.cos)
        return mirrored(lower).mul_(self.feature_map.scale**2)

    def predict(self, weights: Tensor) -> Tensor:
        total = self.x.new_zeros(*self.x.shape[:2], weights.shape[2])
        for tasks, rows, bases, cos, _ in self._tiles():
            total[tasks, rows].add_(product(cos, weights[tasks, bases]))
        return total.mul_(self.feature_map.scale)

    def project(self, values: Tensor) -> Tensor:
        total = self._by_basis(values.shape[2])
        for tile in self._tiles():
            self._add_projection(total, tile, values)
        return total

    def pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Gradients:
        x, (draws, bias, mean, std, scale) = self.x, self.feature_map
        of_x = x.new_zeros(x.shape) if wanted.points else None
        of_shift = x.new_zeros(*x.shape[:2], 1) if wanted.points and mean is not None else None
        of_draws = (
            self._by_basis(x.shape[2]) if wanted.bases and isinstance(draws, Tensor) else None
        )
        of_bias = x.new_zeros(bias.shape) if wanted.bases else None
        of_right = self._by_basis(right.shape[2]) if wanted.right else None
        for tile in self._tiles(cos=wanted.right, sin=True):
            tasks, rows, bases = tile[:3]
            slopes = _slopes(tile, left, right)  # the phases' gradient, over −scale
            if of_x is not None:
                of_x[tasks, rows].add_(_times(slopes, draws, tasks, bases), alpha=-scale)
            if of_shift is not None:
                of_shift[tasks, rows].add_(slopes.sum(2, keepdim=True), alpha=-scale)
            if of_draws is not None:
                of_draws[tasks, bases].add_(product(x[tasks, rows].mT, slopes).mT, alpha=-scale)
            if of_bias is not None:
                of_bias[tasks, bases].add_(slopes.sum(1), alpha=-scale)
            if of_right is not None:
                self._add_projection(of_right, tile, left)
        of_mean = of_std = None
        if of_draws is not None and std is not None:
            of_draws.mul_(std[:, None])
        if of_x is not None and of_shift is not None and mean is not None and std is not None:
            of_mean, of_std = (of_shift * x).sum(1), (of_x * x).sum(1)
            of_x.mul_(std[:, None]).addcmul_(of_shift, mean[:, None])
        return Gradients(of_x, of_draws, of_bias, of_mean, of_std, of_right)

    def _by_basis(self, width: int) -> Tensor:
        """Zeros ``[T, D, width]``, laid out with the bases last as a tile is."""
        tasks, bases = self.feature_map.bias.shape
        return self.x.new_zeros(tasks, width, bases).mT

    def _add_projection(self, total: Tensor, tile: Tile, values: Tensor | None) -> None:
        """Add the tile's share of zᵀ values, or of zᵀ for None."""
        part, scale = total[tile.tasks, tile.bases].mT, self.feature_map.scale
        if values is None:
            part[:, tile.rows].add_(tile.cos, alpha=scale)
        else:
            part.add_(product(values[tile.tasks, tile.rows].mT, tile.cos), alpha=scale)

    def _tiles(
        self, cos: bool = True, sin: bool = False, whole_tasks: bool = False
    ) -> Iterable[Tile]:
        if self.passes == 1 or (sin and self.passes == 2):
            return self._made(cos, sin, whole_tasks)
        if self.kept is None:
            self.kept = list(self._made(cos=True, sin=self.passes > 2, whole_tasks=True))
        return self.kept

    def _made(self, cos: bool, sin: bool, whole_tasks: bool) -> Iterator[Tile]:
        (count, n, d), (draws, bias, mean, std, _) = self.x.shape, self.feature_map
        grain = GRAIN
        if isinstance(draws, HadamardDraws):
            d = grain = block_size(d)
        room = self.tile_numbers // max(min(bias.shape[1], FEWEST_BASES), d)
        if isinstance(draws, Tensor) and draws.stride(0):  # each task brings d more rows, of draws
            room = max(room * n // (n + d), min(n, room))
        for tasks, rows in row_groups(count, n, max(room, n) if whole_tasks else room):
            points, shift = self.x[tasks, rows], None
            if mean is not None and std is not None:
                shift = (points * mean[tasks, None]).sum(2, keepdim=True)
                points = points * std[tasks, None]
            width = self.tile_numbers // max(points.shape[0] * points.shape[1], d)
            for bases in even_slices(bias.shape[1], min(width, MOST_BASES), grain):
                phases = _times_transpose(points, draws, tasks, bases).add_(
                    bias[tasks, None, bases]
                )
                if shift is not None:
                    phases += shift
                sines = phases.sin() if cos and sin else phases
                yield Tile(tasks, rows, bases, phases.cos_() if cos else phases.sin_(), sines)


def _times_transpose(
    points: Tensor, draws: Tensor | HadamardDraws, tasks: slice, bases: slice
) -> Tensor:
    if isinstance(draws, HadamardDraws):
        return hadamard.times_transpose(points, rows_of(draws, bases))
    return product(points, draws[tasks, bases].mT)


def _times(slopes: Tensor, draws: Tensor | HadamardDraws, tasks: slice, bases: slice) -> Tensor:
    if isinstance(draws, HadamardDraws):
        return hadamard.times(slopes, rows_of(draws, bases))
    return product(slopes, draws[tasks, bases])


def _slopes(tile: Tile, left: Tensor | None, right: Tensor) -> Tensor:
    """The tile of z's gradient, times the sines."""
    columns = right[tile.tasks, tile.bases].mT
    if left is None:
        return tile.sin * columns[:, tile.rows]
    return product(left[tile.tasks, tile.rows], columns).mul_(tile.sin)

"""The feature matrix in torch operations: a tile is made, multiplied, and dropped or kept.

Tiles hold bare activations. The scale is applied to their products, which are smaller.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fastvrf._activations import add_to_features, features_of, features_per_basis
from fastvrf._bases import HadamardDraws, block_size, rows_of
from fastvrf._cholesky import mirrored
from fastvrf.backends.torch import hadamard
from fastvrf.backends.torch.products import add_lower_gram, product
from fastvrf.engine.chunking import chunks, row_chunks
from fastvrf.engine.interface import FeatureMap, Gradients, Wanted

FEWEST_BASES = 512  # in a tile, before its rows are cut instead
MOST_BASES = 2048  # a library may add a sum's terms one by one, and so lose digits in a long one
GRAIN = 64


class FeatureTile(NamedTuple):
    """The bare activations of some rows of some tasks, for some bases."""

    tasks: slice
    rows: slice
    bases: slice
    z: Tensor  # [tasks, rows, the bases' features]
    sin: Tensor  # for "cos" alone. Then either is made only if it was asked for.


@dataclass(slots=True)
class TorchFeatures:
    """``Features`` that go over tiles of z, and keep them if ``passes`` allows."""

    x: Tensor
    feature_map: FeatureMap
    passes: int
    tile_numbers: int
    kept: list[FeatureTile] | None = None

    def at(self, x: Tensor) -> "TorchFeatures":
        return TorchFeatures(x, self.feature_map, 1, self.tile_numbers)

    def dense(self) -> Tensor:
        per_basis = features_per_basis(self.feature_map.activation)
        total = self.x.new_empty(*self.x.shape[:2], self.feature_map.feature_count())
        by_basis = total.unflatten(2, (per_basis, -1))
        for tasks, rows, bases, z, _ in self._tiles():
            out = by_basis[tasks, rows, :, bases]
            torch.mul(z.unflatten(2, (per_basis, -1)), self.feature_map.scale, out=out)
        return total

    def gram(self, other: Self | None) -> Tensor:
        if other is not None:
            return product(self.dense(), other.dense().mT)
        lower = self.x.new_zeros(*self.x.shape[:2], self.x.shape[1])
        for tile in self._tiles(whole_tasks=True):
            add_lower_gram(lower[tile.tasks], tile.z)
        return mirrored(lower).mul_(self.feature_map.scale**2)

    def predict(self, weights: Tensor) -> Tensor:
        total = self.x.new_zeros(*self.x.shape[:2], weights.shape[2])
        for tile in self._tiles():
            total[tile.tasks, tile.rows].add_(product(tile.z, self._rows_of(weights, tile)))
        return total.mul_(self.feature_map.scale)

    def project(self, values: Tensor) -> Tensor:
        total = self._by_columns(self.feature_map.feature_count(), values.shape[2])
        for tile in self._tiles():
            self._add_projection(total, tile, values)
        return total.mul_(self.feature_map.scale)

    def pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Gradients:
        x = self.x
        draws, bias, mean, std, scale, activation = self.feature_map
        factor = scale if activation == "relu" else -scale
        of_x = x.new_zeros(x.shape) if wanted.points else None
        of_shift = x.new_zeros(*x.shape[:2], 1) if wanted.points and mean is not None else None
        of_draws = None
        if wanted.bases and isinstance(draws, Tensor):
            of_draws = self._by_columns(*draws.shape[1:])
        of_bias = x.new_zeros(bias.shape) if wanted.bases else None
        of_right = self._by_columns(*right.shape[1:]) if wanted.right else None
        for tile in self._tiles(z=wanted.right, sin=True):
            tasks, rows, bases = tile.tasks, tile.rows, tile.bases
            slopes = self._slopes(tile, left, right)
            if of_x is not None:
                of_x[tasks, rows].add_(_times(slopes, draws, tasks, bases), alpha=factor)
            if of_shift is not None:
                of_shift[tasks, rows].add_(slopes.sum(2, keepdim=True), alpha=factor)
            if of_draws is not None:
                of_draws[tasks, bases].add_(product(x[tasks, rows].mT, slopes).mT, alpha=factor)
            if of_bias is not None:
                of_bias[tasks, bases].add_(slopes.sum(1), alpha=factor)
            if of_right is not None:
                self._add_projection(of_right, tile, left)
        of_mean = of_std = None
        if of_right is not None:
            of_right.mul_(scale)
        if of_draws is not None and std is not None:
            of_draws.mul_(std[:, None])
        if of_x is not None and of_shift is not None and mean is not None and std is not None:
            of_mean = (of_shift * x).sum(1)
            of_std = (of_x * x).sum(1)
            of_x.mul_(std[:, None]).addcmul_(of_shift, mean[:, None])
        return Gradients(of_x, of_draws, of_bias, of_mean, of_std, of_right)

    def _slopes(self, tile: FeatureTile, left: Tensor | None, right: Tensor) -> Tensor:
        """The gradient of the tile's phases, over the scale; and but for "relu", negated."""
        activation = self.feature_map.activation
        columns = self._rows_of(right, tile).mT
        if left is None:
            grad = columns[:, tile.rows]
        else:
            grad = product(left[tile.tasks, tile.rows], columns)
        if activation == "relu":
            return grad.masked_fill(tile.z == 0, 0)
        if activation == "cos":
            return tile.sin * grad if left is None else grad.mul_(tile.sin)
        cos, sin = tile.z.chunk(2, 2)
        of_cos, of_sin = grad.chunk(2, 2)
        return (sin * of_cos).addcmul_(cos, of_sin, value=-1)

    def _rows_of(self, matrix: Tensor, tile: FeatureTile) -> Tensor:
        """The tile's part of ``[T, F, width]``."""
        return features_of(matrix[tile.tasks], 1, tile.bases, self.feature_map.activation)

    def _by_columns(self, rows: int, width: int) -> Tensor:
        """Zeros ``[T, rows, width]``, laid out with the bases or features last as a tile is."""
        return self.x.new_zeros(len(self.x), width, rows).mT

    def _add_projection(self, total: Tensor, tile: FeatureTile, values: Tensor | None) -> None:
        """Add the tile's share of zᵀ values, or of zᵀ for None, before the scale."""
        total = total[tile.tasks].mT
        if values is None:
            total = total[:, tile.rows]
            part = tile.z
        else:
            part = product(values[tile.tasks, tile.rows].mT, tile.z)
        add_to_features(total, 2, tile.bases, self.feature_map.activation, part)

    def _tiles(
        self, z: bool = True, sin: bool = False, whole_tasks: bool = False
    ) -> Iterable[FeatureTile]:
        """The tiles, with at least the fields asked for. ``whole_tasks`` keeps all rows in one."""
        if self.passes == 1 or (sin and self.passes == 2):
            return self._make_tiles(z, sin, whole_tasks)
        if self.kept is None:
            self.kept = list(self._make_tiles(z=True, sin=self.passes > 2, whole_tasks=True))
        return self.kept

    def _make_tiles(self, z: bool, sin: bool, whole_tasks: bool) -> Iterator[FeatureTile]:
        """Compute the tiles one after another, each within ``tile_numbers``."""
        count, n, d = self.x.shape
        draws, bias, mean, std, _, activation = self.feature_map
        per_basis = features_per_basis(activation)
        grain = GRAIN
        if isinstance(draws, HadamardDraws):
            d = grain = block_size(d)
        room = self.tile_numbers // per_basis // max(min(bias.shape[1], FEWEST_BASES), d)
        if isinstance(draws, Tensor) and draws.stride(0):  # each task brings d more rows, of draws
            room = max(room * n // (n + d), min(n, room))
        for tasks, rows in row_chunks(count, n, room=max(room, n) if whole_tasks else room):
            points = self.x[tasks, rows]
            shift = None
            if mean is not None and std is not None:
                shift = (points * mean[tasks, None]).sum(2, keepdim=True)
                points = points * std[tasks, None]
            width = self.tile_numbers // per_basis // max(points.shape[0] * points.shape[1], d)
            width = min(width, MOST_BASES // per_basis)
            for bases in chunks(bias.shape[1], room=width, grain=grain):
                phases = _times_transpose(points, draws, tasks, bases)
                phases += bias[tasks, None, bases]
                if shift is not None:
                    phases += shift
                yield FeatureTile(tasks, rows, bases, *_activated(phases, activation, z, sin))


def _activated(phases: Tensor, activation: str, z: bool, sin: bool) -> tuple[Tensor, Tensor]:
    """A tile's ``z`` and ``sin``, for which the phases may be written over."""
    if activation == "cos":
        sines = phases.sin() if z and sin else phases
        return phases.cos_() if z else phases.sin_(), sines
    made = phases.relu_() if activation == "relu" else torch.cat([phases.cos(), phases.sin_()], 2)
    return made, made


def _times_transpose(
    points: Tensor, draws: Tensor | HadamardDraws, tasks: slice, bases: slice
) -> Tensor:
    """points drawsᵀ, for the draws of these tasks and bases."""
    if isinstance(draws, HadamardDraws):
        return hadamard.times_transpose(points, rows_of(draws, bases))
    return product(points, draws[tasks, bases].mT)


def _times(slopes: Tensor, draws: Tensor | HadamardDraws, tasks: slice, bases: slice) -> Tensor:
    """slopes draws, for the draws of these tasks and bases."""
    if isinstance(draws, HadamardDraws):
        return hadamard.times(slopes, rows_of(draws, bases))
    return product(slopes, draws[tasks, bases])

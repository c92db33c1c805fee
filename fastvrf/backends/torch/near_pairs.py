"""Pairs of wide points that lie close together and far from the center, by direct differences.

Their expanded square cancels: see ``has_canceled`` in ``covariances/geometry.py``. Finding them
reads from the device.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from fastvrf.covariances import geometry
from fastvrf.covariances.geometry import MOST_CANCELLATION, VANISHING_SQUARE
from fastvrf.engine.chunking import chunk_length
from fastvrf.engine.interface import Radial, RadialGradients

Index = tuple[Tensor, ...]  # the task, row and column of each pair


def canceled_pairs(squares: Tensor, norms: Tensor, norms2: Tensor) -> Tensor | None:
    """The indices ``[pairs, 3]`` of squared distances that lost digits to cancellation, or None."""
    # In such a pair each point has over a quarter of the norms' sum, which makes a quick filter.
    reach = norms * (4 / MOST_CANCELLATION)
    if not (reach > 1).any():
        return None
    reach.masked_fill_(reach <= 1, -torch.inf)
    places = (squares < reach[:, :, None]).nonzero()
    task, row, column = places.unbind(1)
    sums = norms[task, row] + norms2[task, column]
    return places[geometry.has_canceled(squares[task, row, column], sums)]


def steep_pairs(
    slopes: Tensor, norms: Tensor, norms2: Tensor, slope_at: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """Approximate ``canceled_pairs`` from the slopes, since a backward pass has no distances."""

    def limits(each: Tensor) -> Tensor:
        reach = each * (2 / MOST_CANCELLATION)
        return slope_at(reach.clamp(max=VANISHING_SQUARE)).abs_().where(reach > 1, torch.inf)

    if not (norms > MOST_CANCELLATION / 2).any():
        return None
    sizes = slopes.abs()
    return ((sizes > limits(norms)[:, :, None]) & (sizes > limits(norms2)[:, None])).nonzero()


@dataclass(slots=True)
class NearPairs:
    """The pairs at these places, ``[pairs, 3]``, computed from their differences."""

    x: Tensor
    x2: Tensor
    covariance: Radial
    places: Tensor
    tile_numbers: int

    def replace(self, squares: Tensor, phases: Tensor | None) -> None:
        """Write these pairs' own squared distances and phases."""
        _, scales, frequencies = self.covariance
        for index, lags in self._lags():
            task = index[0]
            if phases is not None and frequencies is not None:
                phases[index] = (lags * frequencies[task]).sum(1)
            squares[index] = lags.mul_(scales[task]).square_().sum(1)

    def gradients(self, grad: Tensor, slopes: Tensor, turns: Tensor | None) -> RadialGradients:
        """These pairs' share of the gradients, with x2 as points of its own."""
        _, scales, frequencies = self.covariance
        n, m = self.x.shape[1], self.x2.shape[1]
        # The parameters' sums go by point first, so that none is long.
        of_x, squared, twisted = (self.x.new_zeros(self.x.shape) for _ in range(3))
        of_x2 = self.x2.new_zeros(self.x2.shape)
        for index, lags in self._lags():
            task, row, column = index
            row = task * n + row
            column = task * m + column
            pulls = lags * (2 * grad[index] * slopes[index])[:, None] * scales[task]
            squared.flatten(0, 1).index_add_(0, row, pulls * lags)
            pulls.mul_(scales[task])
            if turns is not None and frequencies is not None:
                twists = (grad[index] * turns[index])[:, None]
                twisted.flatten(0, 1).index_add_(0, row, twists * lags)
                pulls.addcmul_(twists, frequencies[task])
            of_x.flatten(0, 1).index_add_(0, row, pulls)
            of_x2.flatten(0, 1).index_add_(0, column, pulls, alpha=-1)
        of_frequencies = None if frequencies is None else twisted.sum(1)
        return RadialGradients(of_x, of_x2, squared.sum(1), of_frequencies)

    def _lags(self) -> Iterator[tuple[Index, Tensor]]:
        """A tile of pairs at a time, with x − x′, ``[pairs, d]``."""
        length = chunk_length(room=self.tile_numbers, each=self.x.shape[2])
        for places in self.places.split(length):
            index = places.unbind(1)
            task, row, column = index
            yield index, self.x[task, row] - self.x2[task, column]

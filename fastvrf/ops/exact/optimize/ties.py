"""Coordinates of a search that several values share."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy import ndarray
from torch import Tensor


class Ties:
    """Maps between rows of values, ``[T, P]``, and shorter rows with one entry for each tie.

    Args:
        shapes: of each hyperparameter in a row, without its tasks.
        groups: for those that have ties, a number for each place in their last dimension.
    """

    def __init__(self, shapes: Mapping[str, Sequence[int]], groups: Mapping[str, ndarray]) -> None:
        places = []
        start = 0
        for path, shape in shapes.items():
            own = start + np.arange(math.prod(shape)).reshape(shape)
            if path in groups:
                _, first, group = np.unique(groups[path], return_index=True, return_inverse=True)
                own = own[..., first[group]]
            places.append(own.ravel())
            start += own.size
        self.first, self.tie, self.sizes = np.unique(
            np.concatenate(places), return_inverse=True, return_counts=True
        )

    def spread(self, short: ndarray) -> ndarray:
        """Give each value its tie's entry."""
        return short[:, self.tie]

    def sums(self, rows: ndarray) -> ndarray:
        """Add up the values of each tie."""
        if len(self.first) == len(self.tie):
            return rows
        sums = np.zeros((len(rows), len(self.first)))
        np.add.at(sums.T, self.tie, rows.T)
        return sums

    def means(self, rows: ndarray) -> ndarray:
        """Average the values of each tie."""
        return self.sums(rows) / self.sizes


def checked_groups(groups: Sequence[int] | Tensor, width: int) -> ndarray:
    """The argument ``groups`` as an array, if it has a whole number for each column."""
    numbers = groups.numpy(force=True) if isinstance(groups, Tensor) else np.asarray(groups)
    if numbers.shape != (width,) or numbers.dtype.kind not in "iu":
        raise ValueError(
            f"groups has shape {list(numbers.shape)} and dtype {numbers.dtype}; it must hold a "
            f"whole number for each of the {width} columns of x"
        )
    return numbers

"""Nearest neighbors in bounded memory, and out-of-distribution detection by their distance."""

import math

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError
from fastvrf.estimators.solver import QUERY_BLOCK, Solver

MOST_MEASURED = 2048  # examples whose distance to the others sets the threshold


def nearest_neighbors(
    query: Tensor, points: Tensor, count: int, divisors: Tensor | float = 1.0
) -> tuple[Tensor, Tensor]:
    """Each query's ``count`` least distances, and the places of those points: both ``[m, count]``.

    The distance to each point is first divided by its entry of ``divisors``.
    """
    origin = points[0]  # distances far from 0 would cancel
    points = points - origin
    distances = query.new_empty(len(query), count)
    places = torch.empty_like(distances, dtype=torch.long)
    for start in range(0, len(query), QUERY_BLOCK):
        rows = slice(start, start + QUERY_BLOCK)
        to_all = torch.cdist(query[rows] - origin, points).div_(divisors)
        distances[rows], places[rows] = to_all.topk(count, largest=False)
    return distances, places


class OutlierDetector:
    """Knows how far a solver's examples lie from each other. Repeated examples count once."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.points = solver.known_points()
        rows = solver.can_leave_out().nonzero()[:, 0]
        if not len(rows) or len(self.points) < 2:
            raise InputError(
                "rejecting takes two examples of some class, to see how far apart they lie"
            )
        rows = rows[:: math.ceil(len(rows) / MOST_MEASURED)]
        examples = solver.scaled(solver.support.points)[rows]
        distances, _ = nearest_neighbors(examples, self.points, 2)  # the first is to itself
        self.usual_distances = distances[:, 1].numpy()

    def is_outlier(self, features: Tensor, rate: float) -> np.ndarray:
        """Which rows are farther from every example than all but ``rate`` of the examples are."""
        threshold = _upper_quantile(self.usual_distances, rate) + 1e-6
        distances, _ = nearest_neighbors(self.solver.scaled(features), self.points, 1)
        return (distances[:, 0] > threshold).numpy()


def _upper_quantile(values: np.ndarray, rate: float) -> float:
    """What a new value exceeds at that rate. Past the largest value, the tail is exponential."""
    descending = np.sort(values)[::-1]
    rates = np.arange(1, len(values) + 1) / (len(values) + 1)
    top = descending[: max(len(values) // 4, 1) + 1]
    tail_scale = (top - top[-1]).sum() / max(len(top) - 1, 1)
    beyond_largest = tail_scale * math.log(max(rates[0] / rate, 1))
    return float(np.interp(rate, rates, descending) + beyond_largest)

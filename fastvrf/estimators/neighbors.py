"""A search for nearest neighbors, in bounded memory."""

import torch
from torch import Tensor

from fastvrf.estimators.solver import QUERY_BLOCK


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

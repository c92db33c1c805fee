"""Turns: one embedded task serves several times, each time with other points as its support.

The backbone is nearly all of a step's cost, so this gets more tasks for almost nothing.
"""

import math

import torch
from torch import Tensor

from fastvrf.data.episodes import Episode
from fastvrf.methods.losses import one_hot


def most_turns(shot: int, queries: int) -> int:
    """Return how many supports it takes until every point has been in one."""
    return 1 + math.ceil(queries / shot)


def take_turns(episode: Episode, turns: int) -> Episode:
    """Repeat each task ``turns`` times, with its next n points as the support each time.

    The points must be in the sampler's order, where any n in a row hold each class equally often.
    """
    if turns == 1:
        return episode
    support_x, support_y, query_x, query_y = episode
    n = support_x.shape[1]
    has_classes = not query_y.is_floating_point()
    if has_classes:
        query_y = one_hot(query_y, support_y)
    x = _rolled(torch.cat([support_x, query_x], 1), n, turns)
    y = _rolled(torch.cat([support_y, query_y], 1), n, turns)
    query_y = y[:, n:].argmax(-1) if has_classes else y[:, n:]
    return Episode(x[:, :n], y[:, :n], x[:, n:], query_y)


def _rolled(points: Tensor, n: int, turns: int) -> Tensor:
    """Map ``[T, points, ...]`` to ``[T · turns, points, ...]``; each copy starts n points on."""
    return torch.stack([points.roll(-n * turn, 1) for turn in range(turns)], 1).flatten(0, 1)

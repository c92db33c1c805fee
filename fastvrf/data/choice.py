"""Three ways to sample without replacement, from given uniform numbers in [0, 1).

Each returns the indices of the chosen candidates. They differ in their cost.
"""

import numpy as np
import torch
from torch import Tensor


def by_keys(keys: Tensor, count: int) -> Tensor:
    """Choose the ``count`` candidates with the smallest random keys, of which each has one."""
    return keys.topk(count, largest=False).indices


def by_ranks(uniforms: Tensor, candidates: Tensor) -> Tensor:
    """Choose a candidate for each number, which gives its rank among those not yet chosen.

    The time grows with the square of the count.

    Args:
        uniforms: ``[..., count]``.
        candidates: how many there are to choose from, ``[..., 1]``.
    """
    remaining = candidates - torch.arange(uniforms.shape[-1])
    ranks = (uniforms * remaining).long()
    chosen = np.moveaxis(ranks.numpy(), -1, 0).copy()
    for draw in reversed(range(len(chosen) - 1)):  # later draws step over the one taken here
        chosen[draw + 1 :] += chosen[draw + 1 :] >= chosen[draw]
    return torch.from_numpy(chosen).movedim(0, -1)


def by_swaps(uniforms: Tensor, candidates: int) -> Tensor:
    """Choose a candidate for each number, by the first swaps of a Fisher-Yates shuffle.

    Only the entries that moved are stored, so the time is linear in the count.

    Args:
        uniforms: ``[T, count]``.
        candidates: how many there are to choose from.
    """
    steps = torch.arange(uniforms.shape[1])
    rows = (steps + (uniforms * (candidates - steps)).long()).tolist()
    for row in rows:
        moved: dict[int, int] = {}
        for step, index in enumerate(row):
            row[step] = moved.get(index, index)
            moved[index] = moved.get(step, step)
    return torch.tensor(rows, dtype=torch.int64).view(uniforms.shape)

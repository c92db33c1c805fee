"""Uniform choices without replacement, from given uniform numbers in [0, 1)."""

import numpy as np
import torch
from torch import Tensor


def by_keys(keys: Tensor, count: int) -> Tensor:
    """The places of the ``count`` smallest keys. It takes a key for each candidate."""
    return keys.topk(count, largest=False).indices


def by_ranks(numbers: Tensor, candidates: Tensor) -> Tensor:
    """A place for each number, as its rank among those left. It takes the square of their count."""
    ranks = (numbers * (candidates - torch.arange(numbers.shape[-1]))).long()
    places = np.moveaxis(ranks.numpy(), -1, 0).copy()
    for draw in reversed(range(len(places) - 1)):
        places[draw + 1 :] += places[draw + 1 :] >= places[draw]
    return torch.from_numpy(places).movedim(0, -1)


def by_swaps(numbers: Tensor, candidates: int) -> Tensor:
    """A place for each number of ``[T, count]``, in time that is linear in their count.

    These are the first steps of a Fisher-Yates shuffle, which stores only the places that moved.
    """
    steps = torch.arange(numbers.shape[1])
    rows = (steps + (numbers * (candidates - steps)).long()).tolist()
    for row in rows:
        moved: dict[int, int] = {}
        for step, place in enumerate(row):
            row[step] = moved.get(place, place)
            moved[place] = moved.get(step, step)
    return torch.tensor(rows, dtype=torch.int64).view(numbers.shape)

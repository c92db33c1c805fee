"""The names of classes of texts, as one more example each."""

import re
from collections.abc import Sequence

import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional as F

from fastvrf.estimators.core.support import CLASS_NAME, Support

DOUBT = 0.07  # the most probability that meaningless names would do as well; 4 of 4 just pass


def as_phrases(names: Sequence[object]) -> list[str]:
    """``card_arrival`` and ``CardArrival`` are both "card arrival", but for case."""
    return [re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", str(name)) for name in names]


def are_meaningful(names: Tensor, support: Support) -> bool:
    """Whether the examples lie nearest their own class's name more often than by chance."""
    names, points = (F.normalize(part - part.mean(0)) for part in (names, support.points))
    guesses = (points @ names.T).argmax(1)
    shares = (part.bincount(minlength=len(names)) / len(part) for part in (guesses, support.y))
    right, chance = int((guesses == support.y).sum()), float(torch.dot(*shares))
    return bool(binom.sf(right - 1, len(guesses), min(chance, 1)) <= DOUBT)


def with_names(support: Support, names: Tensor) -> Support:
    """Each has the weight of an average row."""
    ones, classes = names.new_ones(len(names)), torch.arange(len(names))
    totals = ones * support.totals.sum() / support.copies.sum()
    origins = torch.full_like(classes, CLASS_NAME)
    return support.joined(Support(names, classes, ones, ones, totals, origins))

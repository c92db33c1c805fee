"""The names of classes of texts, as one more example each."""

import re
from collections.abc import Sequence

import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional as F

from fastvrf.estimators.support_set import CLASS_NAME, SupportSet

SIGNIFICANCE = 0.07  # the most probability that meaningless names would do as well; 4 of 4 pass


def as_phrases(names: Sequence[object]) -> list[str]:
    """Split names such as ``card_arrival`` and ``CardArrival`` into words."""
    return [re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", str(name)) for name in names]


def names_are_meaningful(name_features: Tensor, support: SupportSet) -> bool:
    """Whether the examples lie nearest their own class's name more often than by chance."""
    names = F.normalize(name_features - name_features.mean(0))
    points = F.normalize(support.points - support.points.mean(0))
    guesses = (points @ names.T).argmax(1)
    right = int((guesses == support.y).sum())
    guessed_shares = guesses.bincount(minlength=len(names)) / len(guesses)
    true_shares = support.y.bincount(minlength=len(names)) / len(guesses)
    chance = min(float(torch.dot(guessed_shares, true_shares)), 1)
    return bool(binom.sf(right - 1, len(guesses), chance) <= SIGNIFICANCE)


def with_class_names(support: SupportSet, name_features: Tensor) -> SupportSet:
    """The support set with a point for each class's name, which weighs as an average row."""
    ones = name_features.new_ones(len(name_features))
    classes = torch.arange(len(name_features))
    names = SupportSet(
        points=name_features,
        y=classes,
        weights=ones,
        copies=ones,
        totals=ones * support.totals.sum() / support.copies.sum(),
        origins=torch.full_like(classes, CLASS_NAME),
    )
    return support.joined(names)

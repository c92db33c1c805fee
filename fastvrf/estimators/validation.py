"""The outcome of predicting examples that were left out, or that are new."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Validation(NamedTuple):
    """Labeled examples that a model did not learn from, and what it made of them."""

    truth: np.ndarray  # class numbers [n], or targets [n, C]
    predicted: np.ndarray  # likewise
    confidence: np.ndarray  # the predicted class's probability [n], or standard deviations [n, C]
    plausibility: np.ndarray  # the probability of the true class, or of an error as large
    weights: np.ndarray
    copies: np.ndarray  # the rows that each stands for
    origins: np.ndarray  # the number of its first row; negative for one of an earlier call
    scheme: str  # how they were left out
    classes: Sequence[str] | None = None  # the names of the class numbers; None for regression
    optimism: float = 1.0  # the factor by which tuning on these very examples shrank squared errors

    @property
    def accuracy(self) -> float:
        """The weighted share of right answers, in 0..1."""
        return self.average(self.predicted == self.truth)

    @property
    def squared_errors(self) -> np.ndarray:
        """Each example's squared error, averaged over the outputs, without the optimism."""
        return self.optimism * np.square(self.predicted - self.truth).mean(1)

    @property
    def rmse(self) -> float:
        return self.average(self.squared_errors) ** 0.5

    def average(self, values: np.ndarray) -> float:
        """The weighted mean of one value for each example; NaN if there are none."""
        return float(np.average(values, weights=self.weights)) if len(values) else math.nan

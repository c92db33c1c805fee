"""``FewShotClassifier``."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from fastvrf.estimators.base import FewShotEstimator, on_the_cpu
from fastvrf.estimators.core.support import require_few_classes


class FewShotClassifier(ClassifierMixin, FewShotEstimator):
    """Kernel ridge regression on one-hot labels, tuned and calibrated on the examples themselves.

    What is left at None is chosen by the marginal likelihood. It is exact up to 16,384 distinct
    examples. Past that it uses inducing points, in memory that does not grow with the examples.

    Args:
        bandwidth: the covariance's lengthscale, over the examples' root-mean-square distance.
        ridge: the noise variance of an example of mean weight, over the signal's.
        scaling: ``"raw"``, ``"standard"`` for columns of equal variance, or ``"unit"`` for rows
            of equal length.
        run: a folder that ``fastvrf train`` wrote. ``X`` then holds its inputs, and its backbone
            and head predict. With any argument above, or unequal weights, only its backbone does.

    Attributes:
        classes_: the labels, sorted. One whose rows all have weight 0 has probability 0.
        bandwidth_, ridge_, scaling_: what was used; None with a run's head.
        loo_accuracy_: leave-one-out accuracy in 0..1, over the classes with two examples or more.

    Example:
        >>> X, y = [[0.0], [0.2], [5.0], [5.3]], ["ant", "ant", "bee", "bee"]
        >>> FewShotClassifier().fit(X, y).predict([[4.5]]).tolist()
        ['bee']
    """

    _task = "classification"
    _learned: np.ndarray | None = None  # the classes' numbers, if some had no weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from labeled examples.

        Args:
            X: rows, ``[n, d]``; with ``run``, that run's inputs.
            y: their labels, ``[n]``.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
        """
        X, y, weights = self._examples(X, y, sample_weight)
        if len(learned := _labels(y[weights > 0])) < 2:
            raise ValueError(f"y has only one class, {learned[0]}; it must have two or more")
        self.loo_accuracy_ = self._fit(X, learned.searchsorted(y), weights).accuracy
        return self._note_classes(np.unique(y), learned)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add labeled examples, of known or new classes, to those learned so far.

        Up to 16,384 in all, the result is that of ``fit`` on them all, and takes as long. Past
        that the settings stay as they are, and a call solves again even for one row.

        Args:
            X: rows, ``[n, d]``; with ``run``, that run's inputs.
            y: their labels, ``[n]``.
            classes: not needed. Labels to put in ``classes_`` before they have any example.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
        """
        first = not self._is_fitted()
        X, y, weights = self._examples(X, y, sample_weight, reset=first)
        known = old = y[:0]
        if not first:
            known = self.classes_
            old = known if self._learned is None else known[self._learned]
        every = _labels(known, y, y[:0] if classes is None else np.array([*classes]))
        learned = _labels(old, y[weights > 0])
        examples = X, learned.searchsorted(y), weights
        result = (
            self._fit(*examples) if first else self._extend(*examples, learned.searchsorted(old))
        )
        self.loo_accuracy_ = result.accuracy
        return self._note_classes(every, learned)

    def _note_classes(self, every: np.ndarray, learned: np.ndarray) -> Self:
        self.classes_ = every
        self._learned = every.searchsorted(learned) if len(learned) < len(every) else None
        return self

    @on_the_cpu
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, ``[m, classes]``, in the order of ``classes_``.

        Args:
            X: rows, ``[m, d]``; with ``run``, that run's inputs.
        """
        features = self._features(X)
        probabilities = self._predictor.probabilities(features)
        if self._learned is None:
            return probabilities
        every = np.zeros((len(features), len(self.classes_)))
        every[:, self._learned] = probabilities
        return every

    @on_the_cpu
    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row.

        Args:
            X: rows, ``[m, d]``; with ``run``, that run's inputs.
        """
        features = self._features(X)
        best, _ = self._predictor.most_probable(features)
        return self.classes_[best if self._learned is None else self._learned[best]]


def _labels(*labels: np.ndarray) -> np.ndarray:
    """All that occur, sorted. NumPy would turn numbers among strings into strings."""
    labels = tuple(part for part in labels if len(part))
    with warnings.catch_warnings(action="ignore"):  # of many classes, which is usual here
        for part in labels:
            check_classification_targets(part)
    if len({isinstance(part[0], str) for part in labels}) > 1:
        raise ValueError("some labels are strings and some are numbers; all must be of one kind")
    classes = np.unique(np.concatenate(labels))
    require_few_classes(len(classes))
    return classes

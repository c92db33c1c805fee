"""``FewShotClassifier``."""

import math
import os
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from fastvrf.errors import InputError, named
from fastvrf.estimators.base import FewShotEstimator, all_or_nothing, least, on_the_cpu
from fastvrf.estimators.core.class_names import are_meaningful, as_phrases, with_names
from fastvrf.estimators.core.neighbors import stranger_test
from fastvrf.estimators.core.predictor import Solver, calibrated, class_sizes
from fastvrf.estimators.core.sparse_process import SparseProcess
from fastvrf.estimators.core.support import CLASS_NAME, MAX_EXACT, Support, require_few_classes


class FewShotClassifier(ClassifierMixin, FewShotEstimator):
    """Kernel ridge regression on one-hot labels, tuned and calibrated on the examples themselves.

    What is left at None is chosen by the marginal likelihood. It is exact up to 16,384 distinct
    examples. Past that it uses inducing points, in memory that does not grow with the examples.

    Args:
        bandwidth: the kernel function's lengthscale, over the examples' root-mean-square distance.
        ridge: the noise variance of an example of mean weight, over the signal's.
        scaling: ``"raw"``, ``"standard"`` for columns of equal variance, or ``"unit"`` for rows
            of equal length.
        run: a folder that ``fastvrf train`` wrote. ``X`` then holds its inputs, and its backbone
            and head predict. With any argument above, or unequal weights, only its backbone does.
        backbone: the model that embeds texts or images: a name on the Hugging Face hub, or a
            folder. By default all-mpnet-base-v2 for texts, and dinov2-small for images.
        column_kinds: for some columns of a DataFrame, ``"number"``, ``"date"``, ``"category"``,
            ``"text"`` or ``"ignore"``. The others are told from their cells.
        device: where the backbone or the run works. The rest is float64 on the CPU.
        verbose: show the progress of embedding on standard error.
        class_weight: multiplies each class's probability by a weight. ``"balanced"`` gives one
            over the class's size, so that rare classes are found as often as common ones. A
            dictionary maps labels to weights, and gives 1 to the others.
        class_names: whether, for texts, each class's name is one more example of it. By default
            they are if the examples show that the names have meaning.

    Attributes:
        classes_: the labels, sorted. One whose rows all have weight 0 has probability 0.
        bandwidth_, ridge_, scaling_: what was used; None with a run's head.
        column_kinds_: what each column of a DataFrame was taken for.
        loo_accuracy_: leave-one-out accuracy in 0..1, over the classes with two examples or more.
        class_names_: whether the names were used.

    Example:
        >>> X, y = [[0.0], [0.2], [5.0], [5.3]], ["ant", "ant", "bee", "bee"]
        >>> FewShotClassifier().fit(X, y).predict([[4.5]]).tolist()
        ['bee']
    """

    _task = "classification"
    _learned: np.ndarray | None = None  # the classes' numbers, if some had no weight
    class_weight: str | Mapping[Any, float] | None = None  # for earlier pickles and subclasses
    class_names: bool | None = None

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        ridge: float | None = None,
        scaling: str | None = None,
        run: str | os.PathLike[str] | None = None,
        backbone: str | os.PathLike[str] | None = None,
        column_kinds: Mapping[str, str] | None = None,
        device: str | torch.device = "cpu",
        verbose: bool = False,
        class_weight: str | Mapping[Any, float] | None = None,
        class_names: bool | None = None,
    ) -> None:
        super().__init__(
            bandwidth=bandwidth,
            ridge=ridge,
            scaling=scaling,
            run=run,
            backbone=backbone,
            column_kinds=column_kinds,
            device=device,
            verbose=verbose,
        )
        self.class_weight, self.class_names = class_weight, class_names

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, unlabeled: Any = None) -> Self:
        """Learn from labeled examples.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their labels, ``[n]``.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
            unlabeled: more inputs like ``X``, of the same classes in any shares. The estimator
                keeps up to 10,000, and moves every input towards the nearest of them.
        """
        X, y, weights = self._examples(X, y, sample_weight)
        if len(learned := _labels(y[weights > 0])) < 2:
            raise ValueError(f"y has only one class, {learned[0]}; it must have two or more")
        self._check_class_weight(np.unique(y), complete=True)
        support = self._gather(X, learned.searchsorted(y), weights, unlabeled)
        return self._finish(self._solve(self._with_names(support, learned)), np.unique(y), learned)

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add labeled examples, of known or new classes, to those learned so far.

        Up to 16,384 in all, the result is that of ``fit`` on them all, and takes as long. Past
        that the settings stay as they are, and a call solves again even for one row. The first
        call settles how a table's columns are encoded.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their labels, ``[n]``.
            classes: not needed. Labels to put in ``classes_`` before they have any example.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
        """
        first = not self._is_fitted()
        X, y, weights = self._examples(X, y, sample_weight, reset=first)
        known, old = (y[:0], y[:0]) if first else (self.classes_, self._learned_classes())
        every = _labels(known, y, y[:0] if classes is None else np.array([*classes]))
        learned = _labels(old, y[weights > 0])
        self._check_class_weight(every, complete=False)
        support = (self._gather if first else self._gather_more)(
            X, learned.searchsorted(y), weights
        )
        if not first:
            solver, numbers = self._predictor.solver, torch.from_numpy(learned.searchsorted(old))
            if isinstance(solver, SparseProcess):
                return self._finish(solver.extended(support, numbers), every, learned)
            support = solver.support.renumbered(numbers).merged(support)
        return self._finish(self._solve(self._with_names(support, learned)), every, learned)

    @on_the_cpu
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, ``[m, classes]``, in the order of ``classes_``.

        Args:
            X: inputs of the kind that ``fit`` took. A DataFrame's columns are found by name.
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
            X: inputs of the kind that ``fit`` took. A DataFrame's columns are found by name.
        """
        features = self._features(X)
        return self._learned_classes()[self._predictor.most_probable(features)[0][:, 0]]

    @on_the_cpu
    def reject(self, X: Any, rate: float = 0.05) -> np.ndarray:
        """Which inputs seem to be of none of the classes, being far from every example: ``[m]``.

        Args:
            X: inputs of the kind that ``fit`` took.
            rate: the share of the classes' true members that may be rejected too.
        """
        features = self._features(X)
        return stranger_test(self._predictor.solver, rate)(features)

    def suggest(self, X: Any, count: int = 10) -> np.ndarray:
        """The numbers of the rows to label next: those whose two likeliest classes are closest.

        Args:
            X: unlabeled inputs of the kind that ``fit`` took.
            count: how many to suggest, at most.
        """
        return least(self._certainty(self._features(X)), count)

    @on_the_cpu
    def _certainty(self, features: Tensor) -> np.ndarray:
        chances = self._predictor.most_probable(features, 2)[1]
        return chances[:, 0] - chances[:, -1]

    def _learned_classes(self) -> np.ndarray:
        return self.classes_ if self._learned is None else self.classes_[self._learned]

    def _with_names(self, support: Support, classes: np.ndarray) -> Support:
        encoder, columns, _ = self._intake
        only_text = columns is not None and columns.only_text
        if self.class_names and not only_text:
            raise InputError(f"{named('class_names', True)} takes texts, with no other column")
        wanted = isinstance(classes[0], str) if self.class_names is None else self.class_names
        if not (only_text and wanted and len(support.y) + len(classes) <= MAX_EXACT):
            return support
        names = self._intake.moved(encoder.texts(as_phrases(classes.tolist())))
        useful = self.class_names or are_meaningful(names, support)
        return with_names(support, names) if useful else support

    def _check_class_weight(self, classes: np.ndarray, complete: bool) -> None:
        weights = self.class_weight
        if weights is None or (isinstance(weights, str) and weights == "balanced"):
            return
        if not isinstance(weights, Mapping) or not all(
            isinstance(weight, Real) and 0 < float(weight) < math.inf for weight in weights.values()
        ):
            raise ValueError(
                f"class_weight is {weights!r}; it must be None, 'balanced', or a dictionary from "
                "labels to weights above 0"
            )
        if complete and (strange := {*weights} - {*classes.tolist()}) and {*classes} - {*weights}:
            raise ValueError(f"class_weight has {strange.pop()!r}, which is no label in y")

    def _finish(self, solver: Solver, every: np.ndarray, learned: np.ndarray) -> Self:
        boost = None
        if isinstance(self.class_weight, Mapping):
            weights = [float(self.class_weight.get(label, 1)) for label in learned.tolist()]
            boost = solver.support.weights.new_tensor(weights).log()
        elif self.class_weight is not None:
            boost = -class_sizes(solver).log()
        predictor, validation = calibrated(solver, boost)
        self._keep(predictor, validation)
        self.classes_, self.loo_accuracy_ = every, validation.accuracy
        self._learned = every.searchsorted(learned) if len(learned) < len(every) else None
        return self

    @property
    def class_names_(self) -> bool:
        return bool((self._predictor.solver.support.origins == CLASS_NAME).any())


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

"""``FewShotClassifier``."""

import math
import os
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from fastvrf.errors import InputError, named
from fastvrf.estimators.base import FewShotEstimator
from fastvrf.estimators.calibrated_predictor import calibrate
from fastvrf.estimators.class_names import as_phrases, names_are_meaningful, with_class_names
from fastvrf.estimators.guards import all_or_nothing, on_the_cpu
from fastvrf.estimators.limits import MAX_EXACT, require_few_classes
from fastvrf.estimators.solver import Solver
from fastvrf.estimators.support_set import SupportSet
from fastvrf.estimators.validation import Validation


class FewShotClassifier(ClassifierMixin, FewShotEstimator):
    """Gaussian process classification, tuned and calibrated on the examples themselves.

    What is left at None is chosen by the marginal likelihood. On a table, with no ``bandwidth``
    given, several Gaussian processes are averaged. It is exact up to 65,536 distinct examples, or
    fewer wide ones. Past that it uses inducing points, in memory that does not grow with them.

    Args:
        bandwidth: the kernel function's lengthscale, over the examples' root-mean-square distance.
        ridge: the noise variance of an example of mean weight, over the signal's.
        scaling: ``"raw"``, ``"standard"`` for columns of equal variance, or ``"unit"`` for rows
            of equal length.
        run: a folder that ``fastvrf train`` wrote. ``X`` then holds its inputs, and its backbone
            and head predict. With any argument above, or unequal weights, only its backbone does.
        backbone: the model that embeds texts or images: a name on the Hugging Face hub, or a
            folder. By default all-mpnet-base-v2 for texts, and dinov2-small for images.
        column_kinds: for some columns of a DataFrame, ``"number"``, ``"date"``, ``"time"``,
            ``"duration"``, ``"category"``, ``"text"`` or ``"ignore"``. The others are told from
            their cells. So is one given as ``"keep"``, which is then used with all its values,
            though it seems to name the rows or to hold typos.
        device: where the backbone or the run works. The rest is float64 on the CPU.
        verbose: show the progress of embedding on standard error.
        backbone_size: the side in pixels of the images that a pretrained backbone sees; by default
            its own. A smaller one is faster, and less accurate.
        backbone_dtype: what a pretrained backbone of images computes in: ``"float32"``, the
            default, ``"bfloat16"`` or ``"float16"``.
        class_weight: multiplies each class's probability by a weight. ``"balanced"`` gives one
            over the class's size, so that rare classes are found as often as common ones. A
            dictionary maps labels to weights, and gives 1 to the others.
        class_names: whether, for texts, each class's name is one more example of it. By default
            they are if the examples show that the names have meaning.

    Attributes:
        classes_: the labels, sorted. One whose rows all have weight 0 has probability 0.
        bandwidth_, ridge_, scaling_: those of the simplest process; None with a run's head.
        kernels_: each Gaussian process in words, with its share in the predictions.
        column_kinds_: what each column of a DataFrame was taken for.
        loo_accuracy_: leave-one-out accuracy in 0..1, over the classes with two examples or more.
        class_names_: whether the names were used.

    Example:
        >>> X, y = [[0.0], [0.2], [5.0], [5.3]], ["ant", "ant", "bee", "bee"]
        >>> FewShotClassifier().fit(X, y).predict([[4.5]]).tolist()
        ['bee']
    """

    _task = "classification"
    _recorded_parameters = (*FewShotEstimator._recorded_parameters, "class_names", "class_weight")
    _fitted_attributes = (
        *FewShotEstimator._fitted_attributes,
        "_learned",
        "classes_",
        "loo_accuracy_",
    )
    _learned: np.ndarray | None  # the places in classes_ of the solver's classes; None if all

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
        backbone_size: int | None = None,
        backbone_dtype: str | None = None,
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
            backbone_size=backbone_size,
            backbone_dtype=backbone_dtype,
        )
        self.class_weight = class_weight
        self.class_names = class_names

    @all_or_nothing
    @on_the_cpu
    def fit(self, X: Any, y: Any, sample_weight: Any = None, unlabeled: Any = None) -> Self:
        """Learn from labeled examples.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their labels, ``[n]``.
            sample_weight: ``[n]``; by default all 1.
                A row is left out of its own validation with all its weight.
            unlabeled: more inputs like ``X``, of the same classes in any shares. The estimator
                keeps up to 10,000, and moves every input towards the nearest of them.
        """
        examples = self._first_examples(X, y, sample_weight)
        learned = _distinct_labels(examples.y[examples.weights > 0])
        if len(learned) < 2:
            raise ValueError(f"y has only one class, {learned[0]}; it must have two or more")
        classes = np.unique(examples.y)
        self._check_class_weight()
        self._require_weighted_classes(classes)
        numbered = examples._replace(y=learned.searchsorted(examples.y))
        solver = self._fit_with_names(self._first_support(numbered, unlabeled), learned)
        return self._calibrate(solver, classes, learned)

    @all_or_nothing
    @on_the_cpu
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add labeled examples, of known or new classes, to those learned so far.

        Up to 16,384 in all, the result is that of ``fit`` on them all, and takes as long. Past
        that the hyperparameters stay, and a call solves again even for one row. The first
        call settles the kinds and scales of a table's columns. Later ones add new categories, and
        columns that were empty.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their labels, ``[n]``.
            classes: not needed. Labels to put in ``classes_`` before they have any example.
            sample_weight: ``[n]``; by default all 1.
                A row is left out of its own validation with all its weight.
        """
        is_first = not self._has_learned()
        if is_first:
            examples = self._first_examples(X, y, sample_weight)
            old_classes = old_learned = examples.y[:0]
        else:
            examples = self._more_examples(X, y, sample_weight)
            old_classes, old_learned = self.classes_, self.learned_classes_
        announced = np.array([] if classes is None else list(classes))
        all_classes = _distinct_labels(old_classes, examples.y, announced)
        learned = _distinct_labels(old_learned, examples.y[examples.weights > 0])
        self._check_class_weight()
        numbered = examples._replace(y=learned.searchsorted(examples.y))
        if is_first:
            solver = self._fit_with_names(self._first_support(numbered), learned)
        else:
            solver = self._extended_solver(
                numbered,
                class_numbers=torch.from_numpy(learned.searchsorted(old_learned)),
                fit=lambda support: self._fit_with_names(support, learned),
            )
        return self._calibrate(solver, all_classes, learned)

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
        of_all_classes = np.zeros((len(features), len(self.classes_)))
        of_all_classes[:, self._learned] = probabilities
        return of_all_classes

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row.

        Args:
            X: inputs of the kind that ``fit`` took. A DataFrame's columns are found by name.
        """
        places, _ = self.most_probable(X, 1)
        return self.classes_[places[:, 0]]

    @on_the_cpu
    def most_probable(self, X: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's ``count`` likeliest classes as places in ``classes_``, and their probability.

        Unlike ``predict_proba``, it never holds the probabilities of all rows and classes.

        Args:
            X: inputs of the kind that ``fit`` took.
            count: how many classes to give, at most.
        """
        features = self._features(X)
        numbers, probabilities = self._predictor.most_probable(features, count)
        return numbers if self._learned is None else self._learned[numbers], probabilities

    @on_the_cpu
    def reject(self, X: Any, rate: float = 0.05) -> np.ndarray:
        """Which inputs seem to be of none of the classes, being far from every example: ``[m]``.

        Args:
            X: inputs of the kind that ``fit`` took.
            rate: the share of the classes' true members that may be rejected too.
        """
        features = self._features(X)
        if not 0 < rate < 1:
            raise InputError(f"the rate to reject at is {rate}; it must be a share such as 0.05")
        return self._predictor.outlier_detector.is_outlier(features, rate)

    def certainty(self, X: Any) -> np.ndarray:
        """What ``suggest`` ranks by: the lead in probability of each row's likeliest class.

        Args:
            X: inputs of the kind that ``fit`` took.
        """
        _, probabilities = self.most_probable(X, 2)
        return probabilities[:, 0] - probabilities[:, -1]

    @on_the_cpu
    def validate(self, X: Any, y: np.ndarray) -> Validation:
        """Predict new examples, and compare the answers with their labels.

        Args:
            X: inputs of the kind that ``fit`` took.
            y: their labels, which are compared as strings. Unknown ones count as wrong.
        """
        features = self._features(X)
        labels = [str(label) for label in y]
        classes = [str(label) for label in self.learned_classes_]
        classes += sorted(set(labels) - set(classes))
        truth = torch.tensor(pd.Index(classes).get_indexer(labels))
        return self._predictor.validate(features, truth)._replace(classes=classes)

    @property
    def learned_classes_(self) -> np.ndarray:
        """Those of ``classes_`` that have an example of some weight."""
        return self.classes_ if self._learned is None else self.classes_[self._learned]

    @property
    def class_names_(self) -> bool:
        return bool(self._predictor.solver.support.is_class_name.any())

    def _fit_with_names(self, support: SupportSet, classes: np.ndarray) -> Solver:
        """Fit a solver. Each class's name is one more example, if that is asked for or helps."""
        schema = self._intake.schema
        only_text = schema is not None and schema.only_text
        if self.class_names and not only_text:
            raise InputError(f"{named('class_names', True)} takes texts, with no other column")
        wanted = isinstance(classes[0], str) if self.class_names is None else self.class_names
        if only_text and wanted and len(support) + len(classes) <= MAX_EXACT:
            phrases = as_phrases(classes.tolist())
            features = self._intake.moved(self._intake.encoder.encode_texts(phrases))
            if self.class_names or names_are_meaningful(features, support):
                support = with_class_names(support, features)
        return self._fit_solver(support)

    def _check_class_weight(self) -> None:
        """Refuse a ``class_weight`` of the wrong type, or with a weight that is not positive."""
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

    def _require_weighted_classes(self, classes: np.ndarray) -> None:
        """Refuse a ``class_weight`` that lacks a class and has another label, as a typo would."""
        if isinstance(self.class_weight, Mapping):
            unknown = set(self.class_weight) - set(classes.tolist())
            if unknown and set(classes) - set(self.class_weight):
                raise ValueError(f"class_weight has {unknown.pop()!r}, which is no label in y")

    def _log_class_weights(self, solver: Solver, learned: np.ndarray) -> Tensor | None:
        """What ``class_weight`` adds to the logit of each of the solver's classes."""
        if self.class_weight is None:
            return None
        if not isinstance(self.class_weight, Mapping):  # balanced
            return -solver.class_totals().log()
        weights = [float(self.class_weight.get(label, 1)) for label in learned.tolist()]
        return torch.tensor(weights, dtype=torch.float64).log()

    def _calibrate(self, solver: Solver, classes: np.ndarray, learned: np.ndarray) -> Self:
        """End a fit: calibrate the solver, whose classes are ``learned``, and keep it."""
        predictor, validation = calibrate(solver, self._log_class_weights(solver, learned))
        self._set_predictor(predictor, validation._replace(classes=[str(x) for x in learned]))
        self.classes_ = classes
        self._learned = classes.searchsorted(learned) if len(learned) < len(classes) else None
        self.loo_accuracy_ = validation.accuracy
        return self

    def _label_values(self) -> dict[str, Any]:
        score = None if math.isnan(self.loo_accuracy_) else self.loo_accuracy_
        return {"classes": self.classes_, "learned": self._learned, "outputs": None, "score": score}

    def _restore_labels(self, values: dict[str, Any]) -> None:
        self.classes_ = np.array(values["classes"])
        self._learned = None if values["learned"] is None else np.array(values["learned"])
        self.loo_accuracy_ = math.nan if values["score"] is None else values["score"]


def _distinct_labels(*parts: np.ndarray) -> np.ndarray:
    """The sorted labels that occur in any of the arrays, checked to be classes of one kind."""
    parts = tuple(part for part in parts if len(part))
    with warnings.catch_warnings(action="ignore"):  # of many classes, which is usual here
        for part in parts:
            check_classification_targets(part)
    if len({isinstance(part[0], str) for part in parts}) > 1:  # NumPy would make all strings
        raise ValueError("some labels are strings and some are numbers; all must be of one kind")
    classes = np.unique(np.concatenate(parts))
    require_few_classes(len(classes))
    return classes

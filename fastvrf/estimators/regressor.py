"""``FewShotRegressor``."""

import math
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin

from fastvrf.estimators.base import CheckedExamples, FewShotEstimator
from fastvrf.estimators.calibrated_predictor import calibrate
from fastvrf.estimators.guards import all_or_nothing, on_the_cpu
from fastvrf.estimators.solver import Solver
from fastvrf.estimators.validation import Validation

_Y_CHECKS = {"multi_output": True, "y_numeric": True}


class FewShotRegressor(MultiOutputMixin, RegressorMixin, FewShotEstimator):
    """A Gaussian process, tuned and calibrated on the examples themselves.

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

    Attributes:
        bandwidth_, ridge_, scaling_: those of the simplest process; None with a run's head.
        kernels_: each Gaussian process in words, with its share in the predictions.
        column_kinds_: what each column of a DataFrame was taken for.
        loo_rmse_: the root-mean-square error of leaving one example out, raised to allow for the
            lengthscales that were fitted to all of them.
        n_outputs_: the number of targets that each example has.

    Example:
        >>> x = np.linspace(0, 3, 10)[:, None]
        >>> mean, std = FewShotRegressor().fit(x, np.sin(x[:, 0])).predict([[1.5]], return_std=True)
        >>> mean.round(2).tolist()
        [1.0]
    """

    _task = "regression"
    _fitted_attributes = (
        *FewShotEstimator._fitted_attributes,
        "_output_shape",
        "loo_rmse_",
        "n_outputs_",
    )
    _output_shape: tuple[int, ...]  # of one example's targets: () or (C,)

    @all_or_nothing
    @on_the_cpu
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from examples.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their regression targets, ``[n]`` or ``[n, C]``.
            sample_weight: ``[n]``; by default all 1.
                A row is left out of its own validation with all its weight.
        """
        examples = self._first_examples(X, y, sample_weight, **_Y_CHECKS)
        if np.count_nonzero(examples.weights) < 2:
            raise ValueError("X has only 1 sample; it must have two or more")
        return self._fit_first(examples)

    @all_or_nothing
    @on_the_cpu
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add examples to those learned so far.

        Up to 16,384 in all, the result is that of ``fit`` on them all, and takes as long. Past
        that the hyperparameters stay, and a call solves again even for one row. The first
        call settles the kinds and scales of a table's columns. Later ones add new categories, and
        columns that were empty.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their regression targets, ``[n]`` or ``[n, C]``.
            sample_weight: ``[n]``; by default all 1.
                A row is left out of its own validation with all its weight.
        """
        if not self._has_learned():
            return self._fit_first(self._first_examples(X, y, sample_weight, **_Y_CHECKS))
        examples = self._more_examples(X, y, sample_weight, **_Y_CHECKS)
        shape = examples.y.shape
        if math.prod(shape[1:]) != self.n_outputs_:
            wanted = (shape[0], *self._output_shape)
            raise ValueError(f"y has shape {shape}; as before, it must be {wanted}")
        solver = self._extended_solver(_with_real_targets(examples), None, self._fit_solver)
        return self._calibrate(solver)

    @on_the_cpu
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean at each row, ``[m]`` or ``[m, C]``.

        Args:
            X: inputs of the kind that ``fit`` took. A DataFrame's columns are found by name.
            return_std: also return the standard deviation of a new observation at each row.
        """
        features = self._features(X)
        shape = (-1, *self._output_shape)
        if not return_std:
            return self._predictor.mean(features).reshape(shape)
        mean, std = self._predictor.mean_and_std(features)
        return mean.reshape(shape), std.reshape(shape)

    @on_the_cpu
    def certainty(self, X: Any) -> np.ndarray:
        """What ``suggest`` ranks by: minus the sum of each row's standard deviations.

        Args:
            X: inputs of the kind that ``fit`` took.
        """
        features = self._features(X)
        _, std = self._predictor.mean_and_std(features)
        return -std.sum(1)

    @on_the_cpu
    def validate(self, X: Any, y: np.ndarray) -> Validation:
        """Predict new examples, and compare the answers with their targets.

        Args:
            X: inputs of the kind that ``fit`` took.
            y: their regression targets, ``[m]`` or ``[m, C]``.
        """
        features = self._features(X)
        truth = torch.tensor(y, dtype=torch.float64).reshape(len(features), self.n_outputs_)
        return self._predictor.validate(features, truth)

    def _set_output_shape(self, shape: tuple[int, ...]) -> None:
        self._output_shape = shape
        self.n_outputs_ = math.prod(shape)

    def _fit_first(self, examples: CheckedExamples) -> Self:
        """Fit the first examples, which settle the shape of the targets."""
        self._set_output_shape(examples.y.shape[1:])
        return self._calibrate(self._fit_solver(self._first_support(_with_real_targets(examples))))

    def _calibrate(self, solver: Solver) -> Self:
        """End a fit: calibrate the solver, and keep it."""
        predictor, validation = calibrate(solver)
        self._set_predictor(predictor, validation)
        self.loo_rmse_ = validation.rmse
        return self

    def _label_values(self) -> dict[str, Any]:
        score = None if math.isnan(self.loo_rmse_) else self.loo_rmse_
        return {"classes": None, "learned": None, "outputs": self._output_shape, "score": score}

    def _restore_labels(self, values: dict[str, Any]) -> None:
        self._set_output_shape(tuple(values["outputs"]))
        self.loo_rmse_ = math.nan if values["score"] is None else values["score"]


def _with_real_targets(examples: CheckedExamples) -> CheckedExamples:
    """The examples with float64 targets, so that whole numbers are not taken for classes."""
    return examples._replace(y=examples.y.astype(np.float64))

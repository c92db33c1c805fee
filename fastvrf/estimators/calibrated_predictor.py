"""A solver with its calibration: from features to probabilities, or to means and deviations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError
from fastvrf.estimators.calibration import fit_spread, fit_temperature, logits, optimism
from fastvrf.estimators.neighbors import OutlierDetector
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.solver import QUERY_BLOCK, Prediction, Solver
from fastvrf.estimators.solver_choice import restore_solver
from fastvrf.estimators.validation import Validation


@dataclass(frozen=True, eq=False)
class CalibratedPredictor:
    """Takes features ``[m, d]`` and gives arrays, a block of queries at a time."""

    solver: Solver
    scale: Tensor  # the temperature, [1], or each output's spread, [C]
    log_class_weights: Tensor | None = None  # [C]
    tail: float | None = None  # see ``logits``

    def probabilities(self, features: Tensor) -> np.ndarray:
        """Each class's probability, ``[m, C]``."""
        [result] = _by_blocks(lambda block: [self._softmax(self.solver.mean(block))], features)
        return result

    def most_probable(self, features: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of each row's likeliest classes, and their probabilities: ``[m, count]``."""

        def rank(block: Tensor) -> list[Tensor]:
            probabilities = self._softmax(self.solver.mean(block))
            if count == 1:
                values, classes = probabilities.max(1, keepdim=True)
            else:
                values, classes = probabilities.sort(dim=1, descending=True, stable=True)
            return [classes[:, :count], values[:, :count]]

        classes, probabilities = _by_blocks(rank, features)
        return classes, probabilities

    def mean(self, features: Tensor) -> np.ndarray:
        """Each output's mean, ``[m, C]``."""
        [result] = _by_blocks(lambda block: [_require_finite(self.solver.mean(block))], features)
        return result

    def mean_and_std(self, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each output's mean, and the standard deviation of a new observation: ``[m, C]``."""
        mean, std = _by_blocks(lambda block: self._moments(self.solver.predict(block)), features)
        return mean, std

    @cached_property
    def outlier_detector(self) -> OutlierDetector:
        return OutlierDetector(self.solver)

    def validate(self, features: Tensor, truth: Tensor) -> Validation:
        """Predict new examples. A class that the model lacks has a number past all of its own."""

        def assess(block: Tensor, labels: Tensor) -> Sequence[Tensor]:
            if labels.is_floating_point():
                return self._assess_targets(self.solver.predict(block), labels)
            return self._assess_classes(self.solver.mean(block), labels)

        predicted, confidence, plausibility = _by_blocks(assess, features, truth)
        return Validation(
            truth.numpy(),
            predicted,
            confidence,
            plausibility,
            weights=np.ones(len(truth)),
            copies=np.ones(len(truth)),
            origins=np.arange(len(truth)),
            scheme="held-out",
        )

    def validate_left_out(self, held_out: Prediction) -> Validation:
        """Score what the solver's ``hold_out`` gave for its own examples."""
        support = self.solver.support
        if support.has_classes:
            predicted, confidence, plausibility = self._assess_classes(held_out.mean, support.y)
        else:
            predicted, confidence, plausibility = self._assess_targets(held_out, support.y)
        rows = self.solver.validated()
        return Validation(
            truth=support.y[rows].numpy(),
            predicted=predicted[rows].numpy(),
            confidence=confidence[rows].numpy(),
            plausibility=plausibility[rows].numpy(),
            weights=support.weights[rows].numpy(),
            copies=support.copies[rows].numpy(),
            origins=support.origins[rows].numpy(),
            scheme=self.solver.validation_scheme,
            optimism=optimism(self.solver),
        )

    def to_record(self) -> ModelRecord:
        tensors = {"scale": self.scale}
        if self.log_class_weights is not None:
            tensors["boost"] = self.log_class_weights
        return self.solver.to_record() | ModelRecord({"tail": self.tail}, tensors)

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> "CalibratedPredictor":
        solver = restore_solver(record, head)
        if solver.support.has_classes:
            solver.keep_means_only()
        tensors = record.tensors
        return cls(solver, tensors["scale"], tensors.get("boost"), record.values["tail"])

    def _softmax(self, scores: Tensor) -> Tensor:
        """Turn a solver's scores into calibrated probabilities."""
        scaled = logits(_require_finite(scores), self.scale, self.tail)
        if self.log_class_weights is not None:
            scaled = scaled + self.log_class_weights
        return scaled.softmax(1)

    def _moments(self, prediction: Prediction) -> tuple[Tensor, Tensor]:
        """Turn a solver's prediction into means and calibrated standard deviations."""
        std = prediction.variance.sqrt()[:, None] * self.scale
        return _require_finite(prediction.mean), _require_finite(std)

    def _assess_classes(self, scores: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The predicted class, its probability, and that of the true class."""
        probabilities = self._softmax(scores)
        confidence, predicted = probabilities.max(1)
        classes = probabilities.shape[1]
        of_truth = probabilities.gather(1, truth[:, None].clamp(max=classes - 1))[:, 0]
        return predicted, confidence, of_truth * (truth < classes)

    def _assess_targets(
        self, prediction: Prediction, truth: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the deviation, and the probability of an error as large as the worst one."""
        mean, std = self._moments(prediction)
        worst_error = ((mean - truth) / std).nan_to_num(0).abs().amax(1)
        return mean, std, torch.special.erfc(worst_error / 2**0.5)


def calibrate(
    solver: Solver, log_class_weights: Tensor | None = None
) -> tuple[CalibratedPredictor, Validation]:
    """Calibrate a solver by leaving out its examples, and say how they fared."""
    held_out = solver.hold_out()
    if solver.support.has_classes:
        solver.keep_means_only()
        temperature, tail = fit_temperature(solver, held_out)
        scale = held_out.mean.new_tensor([temperature])
        predictor = CalibratedPredictor(solver, scale, log_class_weights, tail)
    else:
        predictor = CalibratedPredictor(solver, fit_spread(solver, held_out))
    return predictor, predictor.validate_left_out(held_out)


def _by_blocks(work: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> list[np.ndarray]:
    """Call ``work`` on each block of the inputs' rows, and join each of its results.

    Nothing of a block outlives it: small results among freed grams would keep that memory in use.
    """
    count = len(inputs[0])
    results: list[Tensor] = []
    for start in range(0, count, QUERY_BLOCK):
        rows = slice(start, start + QUERY_BLOCK)
        parts = work(*(tensor[rows] for tensor in inputs))
        if not results:
            results = [part.new_empty(count, *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[rows] = part
        del parts, part
    return [result.numpy() for result in results]


def _require_finite(values: Tensor) -> Tensor:
    """Return the values, unless some input has made one overflow."""
    if not values.isfinite().all():
        raise InputError("an input's numbers are too large to predict from; check its units")
    return values

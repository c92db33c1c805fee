"""From examples to calibrated predictions: the core of the estimators and of ``fastvrf fit``."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError
from fastvrf.estimators.core.calibration import (
    TAIL,
    fit_spread,
    fit_temperature,
    logits,
    usual_temperature,
)
from fastvrf.estimators.core.encoders import Encoder, RunEncoder
from fastvrf.estimators.core.gaussian_process import Prediction, Process
from fastvrf.estimators.core.run_head import RunHead
from fastvrf.estimators.core.search import Fixed, choose
from fastvrf.estimators.core.sparse_process import SparseProcess
from fastvrf.estimators.core.support import CLASS_NAME, MAX_EXACT, Support
from fastvrf.methods.method import BayesianMethod

BLOCK = 1024  # queries at a time, which bounds the memory of their gram
Solver = Process | SparseProcess | RunHead


class Predictor(NamedTuple):
    solver: Solver
    scale: Tensor  # the temperature, [1], or each output's spread, [C]
    boost: Tensor | None = None  # the logarithm of each class's weight, [C]
    tail: float | None = None  # see ``logits``

    def probabilities(self, features: Tensor) -> np.ndarray:
        return _by_blocks(features, lambda block: [self._probabilities(block)])[0]

    def most_probable(self, features: Tensor, count: int = 1) -> list[np.ndarray]:
        """The numbers of each row's likeliest classes, and their probabilities, ``[m, count]``."""

        def first(block: Tensor) -> list[Tensor]:
            chances = self._probabilities(block)
            ranked = (
                chances.max(1, True)
                if count == 1
                else chances.sort(dim=1, descending=True, stable=True)
            )
            return [ranked.indices[:, :count], ranked.values[:, :count]]

        return _by_blocks(features, first)

    def mean(self, features: Tensor) -> np.ndarray:
        return _by_blocks(features, lambda block: [_finite(self.solver.mean(block))])[0]

    def mean_and_std(self, features: Tensor) -> list[np.ndarray]:
        def both(block: Tensor) -> list[Tensor]:
            mean, variance = self.solver.predict(block)
            return [_finite(mean), variance.sqrt()[:, None] * self.scale]

        return _by_blocks(features, both)

    def validate(self, features: Tensor, truth: Tensor) -> "Validation":
        """On new examples. A class that it does not know has a number past those that it does."""
        truths, origins = iter(truth.split(BLOCK)), np.arange(len(truth))
        ask = self.solver.predict if truth.is_floating_point() else self._means_only
        judged = _by_blocks(features, lambda block: self.judge(ask(block), next(truths)))
        ones = np.ones(len(truth))
        return Validation._make([truth.numpy(), *judged, ones, ones, origins, "held-out"])

    def judge(self, prediction: Prediction, truth: Tensor) -> list[Tensor]:
        """What ``Validation`` calls predicted, confidence and credit."""
        if truth.is_floating_point():
            std = prediction.variance.sqrt()[:, None] * self.scale
            errors = ((prediction.mean - truth) / std).nan_to_num(0).abs().amax(1)
            return [_finite(prediction.mean), std, torch.special.erfc(errors / 2**0.5)]
        chances = self._calibrated(prediction.mean)
        own = chances.gather(1, truth[:, None].clamp(max=chances.shape[1] - 1))[:, 0]
        return [*chances.max(1)[::-1], own * (truth < chances.shape[1])]

    def _means_only(self, block: Tensor) -> Prediction:
        return Prediction(self.solver.mean(block), block.new_empty(0))

    def _probabilities(self, block: Tensor) -> Tensor:
        return self._calibrated(self.solver.mean(block))

    def _calibrated(self, scores: Tensor) -> Tensor:
        scaled = logits(_finite(scores), self.scale, self.tail)
        return (scaled if self.boost is None else scaled + self.boost).softmax(1)


def _by_blocks(features: Tensor, work: Callable[[Tensor], Sequence[Tensor]]) -> list[np.ndarray]:
    """Nothing of a block outlives it: small results among freed grams would keep those in use."""
    results: list[Tensor] = []
    for start in range(0, len(features), BLOCK):
        parts = work(features[start : start + BLOCK])
        results = results or [part.new_empty(len(features), *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[start : start + BLOCK] = part
        del parts, part
    return [result.numpy() for result in results]


def _finite(mean: Tensor) -> Tensor:
    if not mean.isfinite().all():
        raise InputError("an input's numbers are too large to predict from; check its units")
    return mean


class Validation(NamedTuple):
    """Examples that were left out or are new, and what the others made of them."""

    truth: np.ndarray  # class numbers [n], or targets [n, C]
    predicted: np.ndarray
    confidence: np.ndarray  # the predicted class's probability [n], or standard deviations [n, C]
    credit: np.ndarray  # the probability of the true class, or of an error as large
    weights: np.ndarray
    copies: np.ndarray  # the rows that each stands for
    origins: np.ndarray  # the number of its first row; negative for one of an earlier call
    scheme: str  # how they were left out

    @property
    def accuracy(self) -> float:
        return self._average(self.predicted == self.truth)

    @property
    def rmse(self) -> float:
        return self._average(np.square(self.predicted - self.truth).mean(1)) ** 0.5

    def _average(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights)) if len(values) else float("nan")


def solve(support: Support, encoder: Encoder, fixed: Fixed, groups: Tensor | None) -> Solver:
    if isinstance(encoder, RunEncoder) and encoder.own_head:
        return RunHead(support, encoder)
    kind = Process if len(support.y) <= MAX_EXACT else SparseProcess
    return kind(support, choose(support, fixed, groups))


def class_sizes(solver: Solver) -> Tensor:
    """The weight of each class's examples."""
    support = solver.support
    return (
        solver.masses if isinstance(solver, SparseProcess) else support.y.bincount(support.totals)
    )


def calibrated(solver: Solver, boost: Tensor | None = None) -> tuple[Predictor, Validation]:
    support, held_out = solver.support, solver.hold_out()
    rows = (solver if isinstance(solver, SparseProcess) else support).can_leave_out
    if support.has_classes:
        solver.keep_means_only()
        usual, tail = 1.0, None  # a head's logits were scaled in training
        if not isinstance(solver, RunHead):
            alone = ~rows & (support.origins != CLASS_NAME)
            one_shot = bool(alone.sum() > support.copies[rows].sum())
            usual, tail = usual_temperature(held_out, support, one_shot), TAIL if one_shot else None
        temperature = fit_temperature(held_out, support, rows, usual, tail)
        predictor = Predictor(solver, support.weights.new_tensor([temperature]), boost, tail)
    else:
        learned = isinstance(solver, RunHead) and isinstance(solver.encoder.model, BayesianMethod)
        stretches = None if isinstance(solver, RunHead) else solver.settings.stretches
        spread = fit_spread(held_out, support, learned, len({*(stretches or ())}))
        predictor = Predictor(solver, spread)
    judged = predictor.judge(held_out, support.y)
    columns = support.y, *judged, support.weights, support.copies, support.origins
    return predictor, Validation._make([*(part[rows].numpy() for part in columns), solver.scheme])

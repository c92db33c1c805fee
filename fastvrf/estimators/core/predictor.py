"""From examples to calibrated predictions: the core of the estimators and of ``fastvrf fit``."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fastvrf.errors import InputError
from fastvrf.estimators.core.calibration import fit_spread, fit_temperature
from fastvrf.estimators.core.encoders import Encoder, RunEncoder
from fastvrf.estimators.core.gaussian_process import Process
from fastvrf.estimators.core.run_head import RunHead
from fastvrf.estimators.core.search import Fixed, choose
from fastvrf.estimators.core.sparse_process import SparseProcess
from fastvrf.estimators.core.support import MAX_EXACT, Support
from fastvrf.methods.method import BayesianMethod

BLOCK = 1024  # queries at a time, which bounds the memory of their gram
Solver = Process | SparseProcess | RunHead


class Predictor(NamedTuple):
    solver: Solver
    scale: Tensor  # the temperature, [1], or each output's spread, [C]

    def probabilities(self, features: Tensor) -> np.ndarray:
        return _by_blocks(features, lambda block: [self._probabilities(block)])[0]

    def most_probable(self, features: Tensor) -> list[np.ndarray]:
        """Each row's class number, and its probability."""
        return _by_blocks(features, lambda block: self._probabilities(block).max(1)[::-1])

    def mean(self, features: Tensor) -> np.ndarray:
        return _by_blocks(features, lambda block: [_finite(self.solver.mean(block))])[0]

    def mean_and_std(self, features: Tensor) -> list[np.ndarray]:
        def both(block: Tensor) -> list[Tensor]:
            mean, variance = self.solver.predict(block)
            return [_finite(mean), variance.sqrt()[:, None] * self.scale]

        return _by_blocks(features, both)

    def _probabilities(self, block: Tensor) -> Tensor:
        return (_finite(self.solver.mean(block)) / self.scale).softmax(1)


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
    """The examples that could be left out, and what the others made of them."""

    truth: np.ndarray  # class numbers [n], or targets [n, C]
    predicted: np.ndarray
    weights: np.ndarray
    copies: np.ndarray  # the rows that each stands for
    scheme: str  # how they were left out

    @property
    def accuracy(self) -> float:
        return self._average(self.predicted == self.truth)

    @property
    def rmse(self) -> float:
        return self._average(np.square(self.predicted - self.truth).mean(1)) ** 0.5

    def _average(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights)) if len(values) else float("nan")


def fit_predictor(support: Support, encoder: Encoder, fixed: Fixed) -> tuple[Predictor, Validation]:
    if isinstance(encoder, RunEncoder) and encoder.own_head:
        return calibrated(RunHead(support, encoder))
    kind = Process if len(support.y) <= MAX_EXACT else SparseProcess
    return calibrated(kind(support, choose(support, fixed)))


def calibrated(solver: Solver) -> tuple[Predictor, Validation]:
    support, held_out = solver.support, solver.hold_out()
    rows = (solver if isinstance(solver, SparseProcess) else support).can_leave_out
    if support.has_classes:
        solver.keep_means_only()
        # A head's logits were scaled in training. Other scores draw together as the width grows.
        usual = 1.0 if isinstance(solver, RunHead) else 0.4 * support.points.shape[1] ** -0.25
        temperature = fit_temperature(held_out, support, rows, usual)
        scale, best = support.weights.new_tensor([temperature]), held_out.mean.argmax(1)
    else:
        learned = isinstance(solver, RunHead) and isinstance(solver.encoder.model, BayesianMethod)
        scale, best = fit_spread(held_out, support, learned), held_out.mean
    columns = support.y, best, support.weights, support.copies
    truth, predicted, weights, copies = (column[rows].numpy() for column in columns)
    return Predictor(solver, scale), Validation(truth, predicted, weights, copies, solver.scheme)

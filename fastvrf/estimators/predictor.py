"""From examples to calibrated predictions: the core of the estimators and of ``fastvrf fit``."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.errors import InputError
from fastvrf.estimators.calibration import fit_spread, fit_temperature
from fastvrf.estimators.encoders import Encoder, RunEncoder
from fastvrf.estimators.head import Head
from fastvrf.estimators.process import Prediction, Process
from fastvrf.estimators.search import Fixed, choose
from fastvrf.estimators.support import Support
from fastvrf.methods.bayesian import BayesianMethod

BLOCK = 1024  # queries at a time, which bounds the memory of their gram


class Predictor(NamedTuple):
    solver: Process | Head
    scale: Tensor  # the temperature, [1], or each output's spread, [C]

    def probabilities(self, features: Tensor) -> np.ndarray:
        return (self._predict(features).mean / self.scale).softmax(1).numpy()

    def mean_and_std(self, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self._predict(features)
        return mean.numpy(), (variance.sqrt()[:, None] * self.scale).numpy()

    def _predict(self, features: Tensor) -> Prediction:
        blocks = map(self.solver.predict, features.split(BLOCK))
        prediction = Prediction(*map(torch.cat, zip(*blocks, strict=True)))
        if not prediction.mean.isfinite().all():
            raise InputError("an input's numbers are too large to predict from; check its units")
        return prediction


class Validation(NamedTuple):
    """The examples that could be left out, and what the others made of them."""

    truth: np.ndarray  # class numbers [n], or targets [n, C]
    predicted: np.ndarray
    weights: np.ndarray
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
    solver: Process | Head
    if isinstance(encoder, RunEncoder) and encoder.own_head:
        solver, usual = Head(support, encoder), 1.0  # its logits were scaled in training
    else:
        solver = Process(support, choose(support, fixed))
        usual = 0.4 * support.points.shape[1] ** -0.25  # scores draw together as the width grows
    held_out = solver.hold_out()
    if support.has_classes:
        temperature = fit_temperature(held_out, support, usual)
        scale, best = support.weights.new_tensor([temperature]), held_out.mean.argmax(1)
    else:
        learned = isinstance(solver, Head) and isinstance(solver.encoder.model, BayesianMethod)
        scale, best = fit_spread(held_out, support, learned), held_out.mean
    truth, predicted, weights = (
        column[support.has_peer].numpy() for column in (support.y, best, support.weights)
    )
    return Predictor(solver, scale), Validation(truth, predicted, weights, solver.scheme)

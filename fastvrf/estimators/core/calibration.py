"""Confidence, from how each example fares when it is left out."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from fastvrf.estimators.core.gaussian_process import Prediction
from fastvrf.estimators.core.support import Support

PRIOR_WIDTH = 0.6  # of the temperature's logarithm
BELIEF = 10  # examples that a learned variance counts for


def fit_temperature(held_out: Prediction, support: Support, rows: Tensor, usual: float) -> float:
    """The most probable T for softmax(scores / T), under a log-normal prior about ``usual``.

    Only the ``rows`` count. Without the prior, a few examples that are all predicted rightly would
    send T to 0.
    """
    scores, weights = held_out.mean[rows], (support.row_weights * support.copies)[rows]
    own = scores.gather(1, support.y[rows, None])

    def cost(shift: float) -> float:
        surprise = ((scores - own) / (usual * math.exp(shift))).logsumexp(1)
        return float(weights @ surprise) + (shift / PRIOR_WIDTH) ** 2 / 2

    return usual * math.exp(minimize_scalar(cost, bounds=(-12, 12), options={"xatol": 1e-3}).x)


def fit_spread(held_out: Prediction, support: Support, learned: bool) -> Tensor:
    """For each output, the factor on √variance that gives held-out errors a variance of 1.

    The mean and the settings were fitted to the same points, and the factor is itself
    uncertain; four degrees of freedom are given up for that. A variance that was ``learned`` over
    many tasks is believed until the examples say otherwise.
    """
    squares = (support.y - held_out.mean).square() / held_out.variance[:, None]
    total, n = support.copies @ squares, float(support.copies.sum())
    if learned:
        return torch.sqrt((total + BELIEF) / (n + BELIEF))
    return torch.sqrt(total / max(n - 4, n / 4))

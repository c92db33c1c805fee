"""Confidence, from how each example fares when it is left out."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from fastvrf.estimators.core.gaussian_process import Prediction
from fastvrf.estimators.core.support import CLASS_NAME, Support

PRIOR_WIDTH = 0.6  # of the temperature's logarithm
TAIL = 4.5  # with one example a class, logits above this grow only as their logarithm
RIVALS = 4  # the wrong classes whose scores show how far such scores reach
LEADS = {False: 0.6, True: 0.43}  # the temperature over their lead, by whether class names are used
BELIEF = 10  # examples that a learned variance counts for


def logits(scores: Tensor, temperature: Tensor | float, tail: float | None) -> Tensor:
    """A ``tail`` allows for classes so alike that a wrong one gets a high score."""
    if tail is None:
        return scores / temperature
    return tail * ((scores - 1 / scores.shape[1]) / (temperature * tail)).asinh()


def usual_temperature(held_out: Prediction, support: Support, one_shot: bool) -> float:
    """What the temperature is expected to be. Scores draw together as the width grows.

    An example that is alone in its class cannot be predicted from the others. But the lead of its
    likeliest wrong classes over the next one shows what lead a class gets by chance.
    """
    usual, wrong = 0.4 * support.points.shape[1] ** -0.25, held_out.mean.shape[1] - 1
    if not one_shot:
        return usual
    rivals = held_out.mean.scatter(1, support.y[:, None], -math.inf)
    top = rivals.topk(min(RIVALS + 1, wrong)).values
    lead = float((top[:, :-1] - top[:, -1:]).mean())
    trust = (wrong - 1) / (wrong + 1) if lead > 1e-9 else 0
    share = LEADS[bool((support.origins == CLASS_NAME).any())]
    return (share * lead) ** trust * (0.43 * usual) ** (1 - trust)


def fit_temperature(
    held_out: Prediction, support: Support, rows: Tensor, usual: float, tail: float | None
) -> float:
    """The most probable T for the softmax of the ``logits``. Only the ``rows`` count.

    T has a log-normal prior about ``usual``. Without it, a few examples that are all predicted
    rightly would send T to 0.
    """
    scores, weights = held_out.mean[rows], (support.row_weights * support.copies)[rows]

    def cost(shift: float) -> float:
        scaled = logits(scores, usual * math.exp(shift), tail)
        surprise = F.cross_entropy(scaled, support.y[rows], reduction="none")
        return float(weights @ surprise) + (shift / PRIOR_WIDTH) ** 2 / 2

    return usual * math.exp(minimize_scalar(cost, bounds=(-12, 12), options={"xatol": 1e-3}).x)


def fit_spread(held_out: Prediction, support: Support, learned: bool, lengthscales: int) -> Tensor:
    """For each output, the factor on √variance that gives held-out errors a variance of 1.

    The mean and the settings were fitted to the same points, and the factor is itself
    uncertain; four degrees of freedom are given up for that, and one for each of the columns'
    ``lengthscales``. A variance that was ``learned`` over many tasks is believed until the examples
    say otherwise.
    """
    squares = (support.y - held_out.mean).square() / held_out.variance[:, None]
    total, n = support.copies @ squares, float(support.copies.sum())
    if learned:
        return torch.sqrt((total + BELIEF) / (n + BELIEF))
    return torch.sqrt(total / max(n - 4 - lengthscales, n / 4))

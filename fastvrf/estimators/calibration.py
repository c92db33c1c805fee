"""Calibration: a temperature or a spread, from how each example fares when it is left out."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from fastvrf.estimators.solver import Prediction, Solver
from fastvrf.estimators.support_set import SupportSet

PRIOR_WIDTH = 0.6  # of the temperature's logarithm
TAIL = 4.5  # with one example a class, logits above this grow only as their logarithm
RIVALS = 4  # the wrong classes whose scores show how far such scores reach
TEMPERATURE_OVER_LEAD = 0.6  # of those classes
TEMPERATURE_OVER_LEAD_WITH_NAMES = 0.43  # where class names are examples too
TRAINED_VARIANCE_WEIGHT = 10  # examples that a variance learned over many tasks counts for


def logits(scores: Tensor, temperature: Tensor | float, tail: float | None) -> Tensor:
    """The classes' scores over the temperature, compressed beyond ``tail`` if there is one.

    That allows for classes so alike that a wrong one gets a high score.
    """
    if tail is None:
        return scores / temperature
    return tail * ((scores - 1 / scores.shape[1]) / (temperature * tail)).asinh()


def fit_temperature(solver: Solver, held_out: Prediction) -> tuple[float, float | None]:
    """The most probable temperature for ``logits``, and the tail that goes with it.

    The temperature has a log-normal prior. Without it, a few examples that are all predicted
    rightly would send it to 0.
    """
    support = solver.support
    rows = solver.validated()
    if solver.has_trained_logits:
        expected, tail = 1.0, None
    elif is_mostly_one_shot(support, solver.can_leave_out()):
        expected, tail = _one_shot_temperature(held_out, support), TAIL
    else:
        expected, tail = _usual_temperature(support), None
    scores = held_out.mean[rows]
    weights = support.counts[rows]

    def cost(log_ratio: float) -> float:
        scaled = logits(scores, expected * math.exp(log_ratio), tail)
        losses = F.cross_entropy(scaled, support.y[rows], reduction="none")
        return float(weights @ losses) + (log_ratio / PRIOR_WIDTH) ** 2 / 2

    best = minimize_scalar(cost, bounds=(-12, 12), options={"xatol": 1e-3})
    return expected * math.exp(best.x), tail


def fit_spread(solver: Solver, held_out: Prediction) -> Tensor:
    """For each output, the factor on √variance that gives held-out errors a variance of 1.

    The mean and the hyperparameters were fitted to the same points, and the factor is itself
    uncertain. Four degrees of freedom are given up for that, and one for each column's lengthscale.
    """
    support = solver.support
    squares = (support.y - held_out.mean).square() / held_out.variance[:, None]
    is_valid = solver.validated()
    total = support.copies[is_valid] @ squares[is_valid]
    rows = float(support.copies[is_valid].sum())
    if solver.has_trained_variance:
        return torch.sqrt((total + TRAINED_VARIANCE_WEIGHT) / (rows + TRAINED_VARIANCE_WEIGHT))
    return torch.sqrt(total / _degrees_of_freedom(rows, 4 + solver.learned_lengthscales()))


def optimism(solver: Solver) -> float:
    """About how many times larger squared errors are on new rows than on the held-out ones.

    A row that is left out has still helped to choose each column's lengthscale.
    """
    points = len(solver.support)
    return points / _degrees_of_freedom(points, solver.learned_lengthscales())


def _degrees_of_freedom(rows: float, fitted: float) -> float:
    """What is left of the rows after so many values were fitted; at least a quarter."""
    return max(rows - fitted, rows / 4, 1e-9)


def is_mostly_one_shot(support: SupportSet, can_leave_out: Tensor) -> bool:
    """Whether most examples are alone in their class."""
    alone = ~can_leave_out & ~support.is_class_name
    return bool(alone.sum() > support.copies[can_leave_out].sum())


def _usual_temperature(support: SupportSet) -> float:
    """The temperature that the width leads one to expect: scores draw together as it grows."""
    return 0.4 * support.points.shape[1] ** -0.25


def _one_shot_temperature(held_out: Prediction, support: SupportSet) -> float:
    """The temperature to expect where an example cannot be predicted from others of its class.

    The lead of its likeliest wrong classes over the next one shows what lead a class gets by
    chance. The more wrong classes there are, the more that is trusted over the usual temperature.
    """
    wrong_classes = held_out.mean.shape[1] - 1
    wrong_scores = held_out.mean.scatter(1, support.y[:, None], -math.inf)
    top = wrong_scores.topk(min(RIVALS + 1, wrong_classes)).values
    lead = float((top[:, :-1] - top[:, -1:]).mean())
    trust = (wrong_classes - 1) / (wrong_classes + 1) if lead > 1e-9 else 0
    has_names = support.is_class_name.any()
    ratio = TEMPERATURE_OVER_LEAD_WITH_NAMES if has_names else TEMPERATURE_OVER_LEAD
    return (ratio * lead) ** trust * (0.43 * _usual_temperature(support)) ** (1 - trust)

"""Stacking: the shares of an average that predicts left-out examples best."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import ndarray
from scipy.optimize import minimize
from scipy.special import softmax
from torch import Tensor

from fastvrf.estimators.solver import Prediction
from fastvrf.estimators.support_set import SupportSet

EVENNESS = 3.0  # of a Dirichlet prior on the shares of means, as left-out errors are optimistic
EVENNESS_OF_VARIANCES = 1.0
CREDIBLE = 12.0  # nats behind the best, at which a member's part in that prior falls by e
LEAST_CREDIBILITY = 0.01

Loss = Callable[[ndarray], tuple[float, ndarray]]  # of the shares, in nats, and its gradient


def mean_shares(left_out: Sequence[Prediction], support: SupportSet) -> Tensor:
    """Each member's share in the mean, or in the probabilities of classes."""
    means = torch.stack([each.mean for each in left_out])
    evenness = np.full(len(means), min(EVENNESS, len(support) / (2 * len(means))))
    if support.has_classes:
        rows = support.can_leave_out
        of_truth = means[:, torch.arange(len(support)), support.y][:, rows]
        return _best_shares(_log_loss(of_truth.numpy(), support.counts[rows].numpy()), evenness)
    errors = (means - support.y) * support.target_factors
    weighted = errors * support.weights.sqrt()[:, None]
    loss = _squared_loss(weighted.flatten(1).numpy(), len(support))
    return _best_shares(loss, evenness * _credibilities(errors, left_out))


def _credibilities(errors: Tensor, left_out: Sequence[Prediction]) -> ndarray:
    """1 for the member whose variances make its errors likeliest, and less for the others.

    Where errors grow with the target, squares hang on a few rows, and tell members apart poorly.
    """
    squares = errors.square().mean(2).numpy() + 1e-30
    costs = np.array(
        [
            _variance_loss(each.variance[None].numpy(), own)(np.ones(1))[0]
            for each, own in zip(left_out, squares, strict=True)
        ]
    )
    return np.exp((costs.min() - costs) / CREDIBLE).clip(min=LEAST_CREDIBILITY)


def variance_factors(left_out: Sequence[Prediction], mean: Tensor, support: SupportSet) -> Tensor:
    """The factors on the members' variances whose sum best describes the errors of ``mean``."""
    squares = ((mean - support.y) * support.target_factors).square().mean(1) + 1e-30
    variances = torch.stack([each.variance for each in left_out])
    sizes = (squares / variances).mean(1)
    loss = _variance_loss((variances * sizes[:, None]).numpy(), squares.numpy())
    return sizes * _best_shares(loss, np.full(len(sizes), EVENNESS_OF_VARIANCES))


def _log_loss(probabilities: ndarray, counts: ndarray) -> Loss:
    """The negative log likelihood of the true classes, given each member's probability of them."""

    def loss(shares: ndarray) -> tuple[float, ndarray]:
        mixed = shares @ probabilities + 1e-30
        return -counts @ np.log(mixed), -probabilities @ (counts / mixed)

    return loss


def _squared_loss(errors: ndarray, points: int) -> Loss:
    """The negative log likelihood of normal errors, all of the size that suits them best."""

    def loss(shares: ndarray) -> tuple[float, ndarray]:
        mixed = shares @ errors
        total = mixed @ mixed + 1e-30
        return points / 2 * np.log(total), points * (errors @ mixed) / total

    return loss


def _variance_loss(variances: ndarray, squares: ndarray) -> Loss:
    """The negative log likelihood of normal errors, whose variances are right up to a factor."""

    def loss(shares: ndarray) -> tuple[float, ndarray]:
        mixed = shares @ variances
        ratios = squares / mixed
        value = len(squares) * np.log(ratios.mean()) + np.log(mixed).sum()
        return value / 2, variances @ ((1 - ratios / ratios.mean()) / mixed) / 2

    return loss


def _best_shares(loss: Loss, evenness: ndarray) -> Tensor:
    """The most probable shares, which are positive and add up to 1."""

    def cost(logits: ndarray) -> tuple[float, ndarray]:
        shares = softmax(logits)
        value, slopes = loss(shares)
        pulls = shares * slopes - evenness
        return value - evenness @ np.log(shares), pulls - shares * pulls.sum()

    best = minimize(cost, np.zeros_like(evenness), jac=True, bounds=[(-30, 30)] * len(evenness))
    return torch.from_numpy(softmax(best.x))

"""Scores of a regression model's predicted variance: coverage and negative log-likelihood."""

import torch
from torch import Tensor
from torch.distributions import Normal

from fastvrf.data.episodes import TaskShape
from fastvrf.evaluation.scoring import CPU_BATCH_FLOATS
from fastvrf.evaluation.stored_run import RunEvaluator
from fastvrf.methods.method import BayesianMethod, Method

BAND_DEVIATIONS = 1.96  # the 95% band reaches this many standard deviations from the mean


@torch.no_grad()
def score_uncertainty(evaluator: RunEvaluator, model: Method, shape: TaskShape) -> dict[str, float]:
    """Measure how well a model's predicted variances fit its errors.

    Returns:
        The 95% band's ``coverage`` in percent, and a target's mean negative log-likelihood,
        ``nll``, in nats. It is empty for classes, and for a method that gives no variance.
    """
    if evaluator.config.data.has_classes or not isinstance(model, BayesianMethod):
        return {}
    predict = model.moments_from_features
    batch_size = max(1, CPU_BATCH_FLOATS // model.floats_per_task(shape))
    if model.is_transductive:
        predict = model.predict_with_variance  # type: ignore[assignment]
        batch_size = 1
    episodes = range(evaluator.held_out.episodes)
    coverages = []
    nlls = []
    for first in episodes[::batch_size]:
        indices = episodes[first : first + batch_size]
        x, y, query, targets = evaluator.embedded.sample(shape, evaluator.held_out.seed, indices)
        mean, variance = predict(x, y, query)
        coverage, nll = coverage_and_nll(mean, variance, targets)
        coverages.append(coverage)
        nlls.append(nll)
    return {
        "coverage": 100 * float(torch.cat(coverages).mean()),
        "nll": float(torch.cat(nlls).mean()),
    }


def coverage_and_nll(mean: Tensor, variance: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return each task's share of targets in the 95% band, and their negative log-likelihood.

    The arguments are ``[T, m, C]``. Both results are means over a task's targets, ``[T]``.
    """
    predictive = Normal(mean, variance.sqrt(), validate_args=False)
    covered = (targets - mean).abs() <= BAND_DEVIATIONS * predictive.stddev
    return covered.float().mean((1, 2)), -predictive.log_prob(targets).mean((1, 2))

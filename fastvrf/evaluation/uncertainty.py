"""Scores of a regression model's predicted variance: coverage and negative log-likelihood."""

import torch
from torch import Tensor
from torch.distributions import Normal

from fastvrf.data.episodes import TaskShape
from fastvrf.evaluation.scoring import episode_batches, unchecked_solves
from fastvrf.evaluation.stored_run import RunEvaluator
from fastvrf.methods.method import BayesianMethod, Method

BAND_DEVIATIONS = 1.96  # the 95% band reaches this many standard deviations from the mean


@torch.no_grad()
def score_uncertainty(
    evaluator: RunEvaluator, model: Method, shape: TaskShape, episodes: int
) -> dict[str, float]:
    """Measure how well a model's predicted variances fit its errors, in the first episodes.

    Returns:
        The 95% band's ``coverage`` in percent, and a target's mean negative log-likelihood,
        ``nll``, in nats. It is empty for classes, and for a method that gives no variance.
    """
    if evaluator.config.data.has_classes or not isinstance(model, BayesianMethod):
        return {}
    predict = model.moments_from_features
    if model.is_transductive:
        predict = model.predict_with_variance  # type: ignore[assignment]
    seed = evaluator.held_out.seed
    batches = episode_batches(model, evaluator.embedded, shape, range(episodes), seed)
    with unchecked_solves(model):  # these episodes have been solved before, for their score
        scores = [coverage_and_nll(*predict(*batch[:3]), batch.query_y) for batch in batches]
    coverages, nlls = zip(*scores, strict=True)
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

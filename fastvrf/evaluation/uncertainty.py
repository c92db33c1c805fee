"""How honest a regression's variance is."""

import torch
from torch import Tensor
from torch.distributions import Normal

from fastvrf.data.episodes import TaskShape
from fastvrf.evaluation.scoring import CPU_BATCH_FLOATS
from fastvrf.evaluation.stored_run import Trial
from fastvrf.methods.method import BayesianMethod, Method

BAND = 1.96  # deviations on either side of the mean


@torch.no_grad()
def uncertainty(trial: Trial, model: Method, shape: TaskShape) -> dict[str, float]:
    """The 95% band's ``coverage`` in percent, and the ``nll`` of a target in nats.

    Empty for classes, and for a method that gives no variance.
    """
    if trial.config.has_classes or not isinstance(model, BayesianMethod):
        return {}
    predict, batch = model._predictive, max(1, CPU_BATCH_FLOATS // model.floats_per_task(shape))
    if model._transductive:
        predict, batch = model.predict_with_variance, 1  # type: ignore[assignment]
    episodes, each = range(trial.protocol.episodes), []
    for first in episodes[::batch]:
        indices = episodes[first : first + batch]
        *task, targets = trial.embedded.sample(shape, trial.protocol.seed, indices)
        each.append(coverage_and_nll(*predict(*task), targets))
    covered, nll = (float(torch.cat(figures).mean()) for figures in zip(*each, strict=True))
    return {"coverage": 100 * covered, "nll": nll}


def coverage_and_nll(mean: Tensor, variance: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each task's share of targets in the band, and their mean negative log-likelihood: ``[T]``."""
    belief = Normal(mean, variance.sqrt(), validate_args=False)
    covered = (targets - mean).abs() <= BAND * belief.stddev
    return covered.float().mean((1, 2)), -belief.log_prob(targets).mean((1, 2))

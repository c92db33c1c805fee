"""How honest a regression's variance is."""

import torch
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
    episodes, covered, nll = range(trial.protocol.episodes), [], []
    for first in episodes[::batch]:
        indices = episodes[first : first + batch]
        *task, targets = trial.embedded.sample(shape, trial.protocol.seed, indices)
        mean, variance = predict(*task)
        belief = Normal(mean, variance.sqrt(), validate_args=False)
        covered.append(((targets - mean).abs() <= BAND * belief.stddev).float().mean((1, 2)))
        nll.append(-belief.log_prob(targets).mean((1, 2)))
    return {"coverage": 100 * float(torch.cat(covered).mean()), "nll": float(torch.cat(nll).mean())}

"""MetaVRF's posterior and prior over the bases: Tables 8 to 11 of the paper."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastvrf.nn.metavrf.context import CONTEXTS, softly_bounded

LOG_VARIANCE_BOUND = 4.0  # of the prior; the posterior's is 1


class Gaussian(NamedTuple):
    """A diagonal Gaussian over one basis."""

    mean: Tensor  # [..., d]
    log_variance: Tensor  # [..., d]


def kl_divergence(q: Gaussian, p: Gaussian) -> Tensor:
    """Return KL(q ‖ p), ``[...]``."""
    log_ratio = q.log_variance - p.log_variance
    shift = (q.mean - p.mean).square() * (-p.log_variance).exp()
    return (log_ratio.expm1() - log_ratio + shift).sum(-1) / 2


class PosteriorNetwork(nn.Module):
    """q(ω | support, other tasks).

    tanh holds |μ| / σ under 1.65, which makes every spectrum broad. ``peaked`` multiplies μ by a
    learned factor, so that the covariance can be nearly periodic.
    """

    def __init__(self, width: int, layers: int, context: str, peaked: bool) -> None:
        super().__init__()
        self.log_reach = nn.Parameter(torch.tensor(2.0).log()) if peaked else None
        self.encoder = nn.Sequential()
        for _ in range(layers):
            self.encoder.extend([nn.Linear(width, width), nn.ELU()])
        recurrence = CONTEXTS[context]
        self.cell = recurrence(width) if recurrence else None
        self.output = nn.Linear(width + (self.cell.outputs if self.cell else 0), 2 * width)

    def forward(self, pooled: Tensor) -> Gaussian:
        """Return a Gaussian for each task's pooled support, ``[..., d]``."""
        encoded = self.encoder(pooled)
        if self.cell is not None:
            encoded = torch.cat([encoded, self.cell(encoded)], -1)
        mean, log_variance = self.output(encoded).tanh().chunk(2, -1)
        if self.log_reach is not None:
            mean = mean * self.log_reach.exp()
        return Gaussian(mean, log_variance)


class PairEncoder(nn.Module):
    """Joins each support point with its real targets, so that the posterior sees both."""

    def __init__(self, width: int, targets: int) -> None:
        super().__init__()
        self.from_x = nn.Linear(width, width)
        self.from_y = nn.Linear(targets, width, bias=False)
        self.output = nn.Sequential(nn.ELU(), nn.Linear(width, width), nn.ELU())

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.output(self.from_x(x) + self.from_y(y))


class Prior(nn.Module):
    """p(ω | query, support)."""

    _bound: Tensor  # of the log-variance

    def __init__(self, width: int) -> None:
        super().__init__()
        self._bound = nn.Buffer(torch.tensor(LOG_VARIANCE_BOUND))
        # One layer on the joined vectors, in two halves: the support's may serve all queries.
        self.from_query = nn.Linear(width, width, bias=False)
        self.from_support = nn.Linear(width, width)
        self.output = nn.Sequential(
            nn.ELU(), nn.Linear(width, width), nn.ELU(), nn.Linear(width, 2 * width)
        )

    def forward(self, summary: Tensor, query: Tensor) -> Gaussian:
        """Return a Gaussian for each query. The support's summary is ``[..., 1 or m, d]``."""
        joined = self.from_query(query) + self.from_support(summary)
        mean, log_variance = self.output(joined).chunk(2, -1)
        return Gaussian(mean, self._bounded(log_variance))

    def _bounded(self, log_variance: Tensor) -> Tensor:
        return softly_bounded(log_variance, self._bound)

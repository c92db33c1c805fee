"""How well a spectrum and a ridge explain a task's support."""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fastvrf._cholesky import without_absent
from fastvrf._zero_weights import zero_rows
from fastvrf.covariances import GaussianSpectrum
from fastvrf.nn.half_precision import at_least_float32
from fastvrf.ops.exact.gp import gp_fit, gp_log_marginal
from fastvrf.ops.exact.gram import gram
from fastvrf.ops.solve import krr_solve_ex
from fastvrf.reference import _real_rows

# Added to the learned ridge. Each is a noise variance, as a share of the function's variance.
RIDGE_STEPS = (0.0, 1e-4, 1e-3, 1e-2, 1e-1)
RIDGE_ODDS = (1.0, 0.05, 0.05, 0.05, 0.05)  # the prior odds of each against the learned ridge
LEAST_MISFIT = 1e-20  # stands in for 0, the misfit of targets that are all zero


class RidgeProblem(NamedTuple):
    """Tasks, with the spectrum and the ridge to solve them under."""

    x: Tensor  # [..., n, d]
    y: Tensor  # [..., n, C]
    query: Tensor  # [..., m, d]
    mask: Tensor | None  # [..., n]
    weights: Tensor | None  # [..., n]
    mean: Tensor  # [..., d]
    std: Tensor  # [..., d]
    ridge: Tensor  # []

    def with_spectra(self, stretches: Tensor) -> Self:
        """Return the problem under each stretch of its spectrum, as a last task dimension."""
        return self._replace(
            x=self.x.unsqueeze(-3),
            y=self.y.unsqueeze(-3),
            query=self.query.unsqueeze(-3),
            mask=None if self.mask is None else self.mask.unsqueeze(-2),
            weights=None if self.weights is None else self.weights.unsqueeze(-2),
            mean=self.mean.unsqueeze(-2) * stretches[:, None],
            std=self.std.unsqueeze(-2) * stretches[:, None],
        )

    def with_larger_ridges(self) -> list[Self]:
        """Return the problem with each of ``RIDGE_STEPS`` added to its ridge.

        They are no task dimension, since all their factors would then be in memory at once.
        """
        return [self._replace(ridge=self.ridge + step) for step in RIDGE_STEPS]


def log_evidence(problem: RidgeProblem, options: dict[str, Any]) -> Tensor:
    """Return the support's log marginal likelihood in the exact limit, ``[...]``."""
    process = GaussianSpectrum(problem.mean, problem.std), problem.x, problem.y, problem.ridge
    options = options | {"mask": problem.mask, "sample_weight": problem.weights}
    if zero_rows(problem.mask, problem.weights) is None:
        return gp_log_marginal(*process, **options)
    return gp_fit(*process, **options)._evidence()


def joint_shares(problem: RidgeProblem, amplitude: Tensor, options: dict[str, Any]) -> Tensor:
    """Return the posterior probability of each ridge and spectrum, ``[ridges, ..., spectra]``.

    Under one ridge, the spectra are weighed at the learned ``amplitude``, as in training. For the
    ridges it is integrated out, or a large function would pass for a noisy one. With N targets,
    their log evidence is then log p(0) − N/2 log(yᵀ (K + ridge I)⁻¹ y).
    """
    present, weights = _present_weights(problem)
    count = _observations(weights)
    y = at_least_float32(_real_rows(problem.y, problem.mask))
    size = _size(y, weights)
    y = y / size[..., None, None]
    over_amplitude = (size / amplitude).square().clamp(max=torch.finfo(y.dtype).max)
    covariance = GaussianSpectrum(problem.mean, problem.std)
    points = _real_rows(problem.x, problem.mask)
    prior = at_least_float32(gram(covariance, points, backend=options["backend"]))

    of_ridges, of_spectra = [], []
    for each, odds in zip(problem.with_larger_ridges(), RIDGE_ODDS, strict=True):
        of_zeros, misfit = _evidence_terms(each, prior, y, options)
        excess = misfit - misfit.amin(-1, keepdim=True)  # so that the best spectrum's is finite
        of_spectra.append(of_zeros - over_amplitude * excess / 2)
        # A weight of 2 is two observations, where the solver's density is that of their mean.
        of_repeats = (present.sum(-1) - count) * each.ridge.log()
        of_targets = y.shape[-1] * (of_repeats - count * misfit.clamp(LEAST_MISFIT).log()) / 2
        of_ridges.append((of_zeros + of_targets).logsumexp(-1, keepdim=True) + math.log(odds))
    return torch.stack(of_ridges).softmax(0) * torch.stack(of_spectra).softmax(-1)


def _evidence_terms(
    problem: RidgeProblem, prior: Tensor, y: Tensor, options: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """Return log p(0), up to a constant, and the misfit yᵀ (prior + ridge I)⁻¹ y."""
    solved = krr_solve_ex(
        prior,
        y,
        at_least_float32(problem.ridge),
        mask=problem.mask,
        sample_weight=problem.weights,
        jitter=options["jitter"],
        backend=options["backend"],
    )
    misfit = (solved.alpha * y).sum((-2, -1))
    if zero_rows(problem.mask, problem.weights) is None:
        return -y.shape[-1] * solved.logdet / 2, misfit
    return log_evidence(problem._replace(y=torch.zeros_like(problem.y)), options), misfit


def _present_weights(problem: RidgeProblem) -> tuple[Tensor, Tensor]:
    """Return which rows the solver takes, and every row's weight with 0 for padding."""
    ones = torch.ones_like(at_least_float32(problem.y[..., 0]))
    weights = ones if problem.weights is None else ones * problem.weights
    present, _ = without_absent(problem.mask, weights)
    assert present is not None
    return present, _real_rows(weights[..., None], problem.mask)[..., 0]


def _observations(weights: Tensor) -> Tensor:
    """Return the weights' sum or, if that is more, Kish's effective number of points.

    Weights that add up to 1 must not pass for one observation, which the largest ridge would suit.
    """
    total = weights.sum(-1)
    shares = weights / total.where(total > 0, 1)[..., None]
    concentration = shares.square().sum(-1)
    return total.maximum(1 / concentration.where(total > 0, torch.inf))


def _size(y: Tensor, weights: Tensor) -> Tensor:
    """Return about the targets' mean magnitude, or 1 if all are zero. It takes no gradient."""
    size = ((weights * y.abs().sum(-1)).sum(-1) / (weights.sum(-1) + 1)).detach()
    return size.where(size > 0, 1)

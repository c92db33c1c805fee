"""A posterior's derivatives by sample weights of exactly 0.

The posterior masks those rows. What they would add as more observations is exactly 0, and has the
derivatives: see ``fastvrf/_zero_weights.py``.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from fastvrf._zero_weights import gain, in_float64, zero_rows
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.conditioned import Conditioned
from fastvrf.ops.inverse import inverse_diagonal
from fastvrf.reference import Posterior, apart_from, joined, without_padding


class ZeroRows(NamedTuple):
    """Rows of a support, among which some have a weight of 0 that is differentiated."""

    x: Tensor  # [..., k, d]
    y: Tensor  # [..., k, C]
    weights: Tensor  # [..., k], zeros that have the derivatives of those rows

    @classmethod
    def among(cls, tensors: dict[str, Tensor]) -> Self | None:
        """Find the rows of weight 0 in a support's checked, unmasked tensors, or return None."""
        x, y = tensors["x"], tensors["y"]
        weights = tensors.get("sample_weight")
        mask = tensors.get("mask")
        zero = zero_rows(mask, weights, x, y)
        if zero is None or weights is None:
            return None
        present = weights != 0 if mask is None else mask & (weights != 0)
        real = zero | present
        return cls(without_padding(x, real), y.where(zero[..., None], 0), weights.where(zero, 0))


def joined_rows(old: ZeroRows | None, new: ZeroRows | None) -> ZeroRows | None:
    """The old rows and then the new, of which either may be None."""
    if old is None or new is None:
        return new if old is None else old
    weights = joined([old.weights, new.weights], -1, 1)
    return ZeroRows(joined([old.x, new.x], -2), joined([old.y, new.y], -2), weights)


class Observed:
    """Adds to each of a posterior's answers what observing the rows would change."""

    def __init__(self, posterior: Conditioned, rows: ZeroRows) -> None:
        self.posterior = posterior
        self.x = rows.x
        cross = posterior._cross(rows.x)
        self.white = posterior._solve(cross)
        self.means = posterior._mean(cross)
        self.residuals = _finite(rows.y - self.means)
        self.spread = _finite(posterior._gram(rows.x) - posterior._inner(self.white.mT))
        self.gain = gain(self.spread, _finite(rows.weights), _finite(posterior._ridge))

    def moments(self, before: Posterior, query: Tensor, variance: str | None) -> Posterior:
        """Add cᵀ gain residuals to the mean, and take cᵀ gain c from the variance."""
        covariances = self._covariances(query)
        mean = _plus(before.mean, covariances.mT @ (self.gain @ self.residuals))
        if before.variance is None:
            return Posterior(mean, None)
        gained = self.gain @ covariances
        lost = covariances.mT @ gained if variance == "full" else (covariances * gained).sum(-2)
        return Posterior(mean, _plus(before.variance, -lost))

    def samples(self, draws: Tensor, query: Tensor) -> Tensor:
        """The draws at the queries, from joint ones ``[count, ..., m + k, C]`` with the rows last.

        Half of the rows' deviations is taken off, which changes the covariance as observing does.
        """
        at_query, at_rows = draws.split([query.shape[-2], self.x.shape[-2]], -2)
        surprises = self.residuals - _finite(at_rows - self.means) / 2
        return _plus(at_query, self._covariances(query).mT @ (self.gain @ surprises))

    def leave_one_out(self, before: Posterior) -> Posterior:
        """Correct the leave-one-out means and variances.

        With G = A⁻¹ k(x, rows), α loses G gain residuals, and A⁻¹ gains G gain Gᵀ.
        """
        posterior = self.posterior
        reach = _finite(posterior._solve(self.white, transposed=True))
        inverse = in_float64(inverse_diagonal(posterior._factor, posterior._options))[..., None]
        more = (reach @ self.gain * reach).sum(-1, keepdim=True)
        lost = reach @ (self.gain @ self.residuals)
        mean = _plus(before.mean, (lost + posterior._alpha / inverse * more) / (inverse + more))
        assert before.variance is not None
        return Posterior(mean, _plus(before.variance, (-more / inverse / (inverse + more))[..., 0]))

    def evidence(self, before: Tensor) -> Tensor:
        """The log marginal likelihood, less the term in log(noise) that jumps at a weight of 0.

        That term is the same under every kernel function, so a comparison of them is smooth.
        """
        identity = torch.eye(self.x.shape[-2], dtype=self.gain.dtype, device=self.gain.device)
        shrinkage = torch.linalg.slogdet(identity - self.gain @ self.spread).logabsdet
        misfit = (self.residuals * (self.gain @ self.residuals)).sum((-2, -1))
        return _plus(before, (self.residuals.shape[-1] * shrinkage - misfit) / 2)

    def _covariances(self, query: Tensor) -> Tensor:
        """c, the posterior covariance of the rows with the queries: ``[..., k, m]``."""
        posterior = self.posterior
        points = {"x": self.x, "x2": apart_from(self.x, query)}
        prior = gram.evaluate(posterior._covariance, points, posterior._options)
        return _finite(prior - posterior._inner(self.white.mT, posterior._whitened(query).mT))


def _finite(values: Tensor) -> Tensor:
    """The values in float64, with 0 where a row overflows, which must change nothing."""
    return in_float64(values).nan_to_num(0, 0, 0)


def _plus(value: Tensor, change: Tensor) -> Tensor:
    """value + change, in the value's dtype."""
    return value + change.to(value.dtype)

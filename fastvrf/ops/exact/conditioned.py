"""What a posterior stores, and the grams and solves from which all its answers are made."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastvrf._legacy.posteriors import posterior_state
from fastvrf._torch_compat import is_traced
from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.geometry import is_narrow
from fastvrf.engine.options import Options
from fastvrf.ops.cholesky import Factored, factored
from fastvrf.ops.exact import gram, matmul
from fastvrf.ops.exact.fingerprint import Fingerprint
from fastvrf.ops.folding import by_folding, shared_axes
from fastvrf.ops.products import inner
from fastvrf.ops.triangular import solve_triangular
from fastvrf.reference import apart_from

SHORT_ROW = 64  # of a gram


@dataclass(frozen=True, eq=False, repr=False)
class Conditioned:
    """A support, and the factor of A = k(x, x) + diag(noise) = L Lᵀ."""

    # Pickles hold these names.
    _covariance: CovarianceLike
    _x: Tensor  # [..., n, d], with the masked points on a real one
    _y: Tensor  # [..., n, C]
    _mask: Tensor | None
    _ridge: Tensor  # [...], the noise variance at weight 1, with any jitter
    _noise: Tensor  # [..., n]
    _alpha: Tensor  # A⁻¹ y
    _logdet: Tensor
    _factor: Tensor  # L, with the tasks of the points, the covariance and the noise
    _options: Options
    _fingerprint: Fingerprint | None = None  # of a covariance with a part that the user wrote

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(posterior_state(state))

    def _cross(self, query: Tensor) -> Tensor:
        """k(x, query), ``[..., n, m]``."""
        if self._factor.dim() == 2 and query.dim() > 2:  # one support for all tasks
            cross = self._cross(query.flatten(0, -2))
            return cross.reshape(cross.shape[0], *query.shape[:-1]).movedim(0, -2)
        if query.dim() > 2 and (axes := shared_axes(query, self._factor)):
            return by_folding(lambda rows: self._cross(rows).mT, query, axes).mT
        x = self._x
        query = apart_from(x, query)
        # Long rows are faster. But wide points are centered on the first set, which must be x.
        turned = not is_traced() and is_narrow(x) and query.shape[-2] < min(SHORT_ROW, x.shape[-2])
        points = {"x": query, "x2": x} if turned else {"x": x, "x2": query}
        cross = gram.evaluate(self._covariance, points, self._options)
        return self._real_rows(cross.mT if turned else cross)

    def _whitened(self, query: Tensor) -> Tensor:
        """L⁻¹ k(x, query), ``[..., n, m]``: the queries' features in the span of the support."""
        return self._solve(self._cross(query))

    def _mean(self, cross: Tensor) -> Tensor:
        """The posterior mean at the queries, from their ``_cross``."""
        return self._inner(cross.mT, self._alpha.mT)

    def _mean_at(self, query: Tensor) -> Tensor:
        """The mean at the queries under a built-in covariance, with no large ``_cross`` held."""
        points = {"x": apart_from(self._x, query), "x2": self._x}
        tensors = points | {"values": self._real_rows(self._alpha)}
        if matmul.storing_pays(tensors):
            return self._mean(self._cross(query)).contiguous()
        return matmul.multiply(self._covariance, tensors, self._options)

    def _prior_variances(self, points: Tensor) -> Tensor:
        """k(x′, x′) for each of these points, ``[..., m]``."""
        task_dims = max(points.dim(), self._factor.dim()) - 2
        return gram.evaluate_diagonal(self._covariance, points, task_dims)

    def _remainder(
        self, prior: Tensor, white: Tensor, y: Tensor, system: dict[str, Tensor], options: Options
    ) -> Factored:
        """Factor what the support leaves of the prior gram of other points."""
        left = prior - self._inner(white.mT)
        if options.jitter:  # it follows the diagonal, which must show the prior's size of rounding
            level = _level(prior, system)
            left = left + torch.diag_embed(noise_of(level, system, prior))
            system = system | {"ridge": system["ridge"] - level}
        return factored(left, y, system, options)

    def _gram(self, points: Tensor) -> Tensor:
        """The prior gram of these points."""
        return gram.evaluate(self._covariance, {"x": points}, self._options)

    def _solve(self, columns: Tensor, transposed: bool = False) -> Tensor:
        """L⁻¹ columns, or L⁻ᵀ columns."""
        return solve_triangular(self._factor, columns, self._options, transposed)

    def _inner(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        """a bᵀ, or a aᵀ, on this posterior's backend."""
        return inner(a, b, self._options)

    def _real_rows(self, rows: Tensor) -> Tensor:
        """``[..., n, k]`` with zeros in the rows of masked points."""
        return rows if self._mask is None else rows.where(self._mask[..., None], 0)


def noise_of(ridge: Tensor, rows: dict[str, Tensor], points: Tensor) -> Tensor:
    """Each point's noise variance, ``[..., n]``."""
    if "sample_weight" in rows:
        return ridge[..., None] / rows["sample_weight"]
    return ridge[..., None].expand(*ridge.shape, points.shape[-2])


def with_finite_noise(system: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor | float]:
    """The system with weights raised until no noise overflows, and what that takes from log |A|.

    Such a point tells nothing either way, so no other result changes.
    """
    if "sample_weight" not in system:
        return system, 0.0
    weights = system["sample_weight"]
    ridges = system["ridge"].detach().nan_to_num(0, 0, 0)
    least = ridges.sum() / torch.finfo(weights.dtype).max ** 0.8  # the sum bounds every task's
    lift = (least - weights.detach()).clamp(min=0)
    return system | {"sample_weight": weights + lift}, (lift / weights).log1p().sum(-1)


def _level(prior: Tensor, rows: dict[str, Tensor]) -> Tensor:
    """The mean of the weighted variances, ``[...]``; never 0."""
    variances = prior.diagonal(dim1=-2, dim2=-1) * rows.get("sample_weight", 1)
    return variances.detach().mean(-1).nan_to_num().clamp(min=1e-30)

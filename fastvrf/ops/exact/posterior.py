"""A Gaussian process that has been conditioned on its support, and keeps the factor."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastvrf._torch_compat import is_out_of_memory
from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.copies import custom_parts, with_tensors
from fastvrf.covariances.spectra import Normal
from fastvrf.engine import arguments
from fastvrf.engine.options import Options
from fastvrf.ops.cholesky import factored
from fastvrf.ops.exact import gram, moments, samples
from fastvrf.ops.exact.checks import Checks, require_count, require_variance
from fastvrf.ops.exact.conditioned import Conditioned, noise_of, with_finite_noise
from fastvrf.ops.exact.density import density
from fastvrf.ops.exact.zero_weights import Observed, ZeroRows, joined_rows
from fastvrf.reference import Posterior, joined


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess(Conditioned, Checks):
    """The posterior that ``gp_fit`` returns. It never changes: ``update`` gives a new one."""

    _zero_rows: ZeroRows | None = None  # only if a derivative by a weight of 0 may be taken

    def __repr__(self) -> str:
        *tasks, n, outputs = self._alpha.shape
        return f"GaussianProcess({tasks=}, {n=}, width={self._x.shape[-1]}, {outputs=})"

    def predict(self, query: Tensor, variance: str | None = "diagonal") -> Posterior:
        """The latent function's mean ``[..., m, C]`` and variance. New targets add the noise to it.

        Args:
            query: the points to predict at, ``[..., m, d]``.
            variance: ``"diagonal"`` for each query's own, ``[..., m]``; ``"full"`` for the
                covariance between queries, ``[..., m, m]``; or None, which is cheapest.
        """
        require_variance(variance)
        return self._predict(self._checked(query), variance)

    def sample(
        self,
        query: Tensor,
        count: int,
        generator: torch.Generator | None = None,
        *,
        exact: bool | None = None,
    ) -> Tensor:
        """Draws of the latent function, each joint over the queries: ``[count, ..., m, C]``.

        Args:
            query: the points to evaluate them at, ``[..., m, d]``.
            count: the number of draws.
            generator: the source of randomness; by default torch's own.
            exact: True factors the queries' covariance, in time m³. False takes the prior from
                random features, in time m, so that the variances are estimates. By default, up to
                1,024 queries are exact; for more, the features' draws are scaled to have each
                query's exact variance. A covariance without such features is always exact.
        """
        require_count(count)
        query = self._checked(query)
        outputs = self._alpha.shape[-1]
        rows = self._zero_rows
        points = query if rows is None else joined([query, rows.x], -2)
        columns = samples.sample(self, points, int(count), Normal(generator, query), exact)
        draws = columns.unflatten(-1, (count, outputs)).movedim(-2, 0).contiguous()
        return draws if rows is None else Observed(self, rows).samples(draws, query)

    def leave_one_out(self) -> Posterior:
        """At each support point, the latent mean ``[..., n, C]`` and variance that the others give.

        A point is left out whole, whatever its weight. Both are 0 at the masked points.
        """
        self._require_same_covariance()
        left_out = moments.leave_one_out(self)
        rows = self._zero_rows
        return left_out if rows is None else Observed(self, rows).leave_one_out(left_out)

    def log_marginal(self) -> Tensor:
        """The log marginal likelihood of the support's targets, summed over outputs: ``[...]``."""
        return density(self._y, self._mask, self._alpha, self._logdet)

    def update(
        self,
        x: Tensor,
        y: Tensor,
        *,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> "GaussianProcess":
        """The posterior with k more support points, in time n² k: the old are not factored again.

        Args:
            x: the new points, ``[..., k, d]``.
            y: their targets, ``[..., k, C]``.
            mask: ``[..., k]``, true for real points. Padding may hold anything.
            sample_weight: ``[..., k]``, ≥ 0. It divides a point's noise; 0 masks the point.
        """
        x, y, rows, zero_rows = self._checked_support(
            x, y, arguments.mask_and_weights(x, mask, sample_weight)
        )
        mask = rows.get("mask")
        cross = self._cross(x)
        if mask is not None:
            cross = cross.where(mask[..., None, :], 0)
        white = self._solve(cross)  # [..., n, k]
        residuals = y - self._mean(cross)
        system, lost_logdet = with_finite_noise({"ridge": self._ridge} | rows)
        new = self._remainder(self._gram(x), white, residuals, system, self._options)
        pull = self._inner(white, new.alpha.mT)
        alpha = self._alpha - self._solve(pull, transposed=True)
        above = torch.nn.functional.pad(self._factor, (0, x.shape[-2]))
        grown = replace(
            self,
            _x=joined([self._x, x], -2),
            _y=joined([self._y, y], -2),
            _mask=self._joined_mask(mask, x),
            _noise=joined([self._noise, noise_of(self._ridge + new.jitter, system, x)], -1, 1),
            _alpha=joined([alpha, new.alpha], -2),
            _logdet=self._logdet + new.logdet + lost_logdet,
            _factor=joined([above, joined([white.mT, new.factor], -1)], -2),
            _zero_rows=joined_rows(self._zero_rows, zero_rows),
        )
        # A change of the kernel function may show only at the new points.
        return grown if self._fingerprint is None else grown._with_fingerprint()

    def _predict(self, query: Tensor, variance: str | None) -> Posterior:
        """``predict``, for checked arguments."""
        found = moments.predict(self, query, variance)
        rows = self._zero_rows
        return found if rows is None else Observed(self, rows).moments(found, query, variance)

    def _evidence(self) -> Tensor:
        """``log_marginal``, with derivatives by weights of 0 that hold between kernel functions."""
        found = self.log_marginal()
        rows = self._zero_rows
        return found if rows is None else Observed(self, rows).evidence(found)

    def _for_means(self) -> "GaussianProcess":
        """A copy without the factor's memory, which serves only ``predict(query, None)``."""
        return replace(self, _factor=self._factor[..., :0, :0].clone())

    def _with_weights(self, weights: Tensor) -> "GaussianProcess":
        """A copy whose mean is ``_whitened(query)``ᵀ weights."""
        return replace(self, _alpha=self._solve(weights, transposed=True))


def condition(
    covariance: CovarianceLike, x: Tensor, y: Tensor, system: dict[str, Tensor], options: Options
) -> GaussianProcess:
    """The posterior, from checked tensors.

    ``system`` holds the noise variance as ``ridge``, and any mask and weights.
    """
    try:
        prior = gram.evaluate(covariance, {"x": x}, options)
        solved = factored(prior, y, system, options)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise type(error)(
            f"the Cholesky factor of {x.shape[-2]:,} points does not fit in memory. "
            f'gp_fit(..., solver="cg") needs no n × n matrix. The allocator said: {error}'
        ) from error
    ridge = system["ridge"] + solved.jitter
    return GaussianProcess(
        _covariance=covariance,
        _x=x,
        _y=y,
        _mask=system.get("mask"),
        _ridge=ridge,
        _noise=noise_of(ridge, system, x),
        _alpha=solved.alpha,
        _logdet=solved.logdet,
        _factor=solved.factor,
        _options=options,
    )


def condition_on_copies(
    covariance: CovarianceLike, tensors: dict[str, Tensor], options: Options
) -> GaussianProcess:
    """``condition``, for a posterior that outlives changes to its arguments."""
    system = {name: tensor.clone() for name, tensor in tensors.items()}
    x, y = system.pop("x"), system.pop("y")
    system, lost_logdet = with_finite_noise(system)
    if custom_parts(covariance):
        # A user's module itself sees the support, since it may keep statistics, as batch norm does.
        posterior = condition(covariance, x, y, system, options)
        posterior = replace(posterior, _covariance=with_tensors(covariance, torch.clone))
        posterior = posterior._watching_its_function()
    else:
        posterior = condition(with_tensors(covariance, torch.clone), x, y, system, options)
    return replace(posterior, _logdet=posterior._logdet + lost_logdet)


def with_zero_rows(posterior: GaussianProcess, rows: ZeroRows | None) -> GaussianProcess:
    """The posterior with these rows of weight 0, if there are any."""
    return posterior if rows is None else replace(posterior, _zero_rows=rows)

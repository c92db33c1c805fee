"""A Gaussian process that has been conditioned by conjugate gradients, and keeps no factor."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.copies import with_tensors
from fastvrf.covariances.spectra import Normal
from fastvrf.engine import arguments
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact.checks import Checks, require_count, require_variance
from fastvrf.ops.exact.fingerprint import Fingerprint
from fastvrf.ops.exact.iterative.derivatives import eagerly, gradient_error, with_gradients
from fastvrf.ops.exact.iterative.kernel import Kernel
from fastvrf.ops.exact.iterative.samples import deviations
from fastvrf.ops.exact.iterative.support import Support
from fastvrf.ops.exact.iterative.team import Team, is_alive
from fastvrf.ops.exact.iterative.variances import variances
from fastvrf.ops.exact.zero_weights import ZeroRows
from fastvrf.reference import Posterior, apart_from, joined

Checked = tuple[CovarianceLike, Tensors, Options, ZeroRows | None]  # the arguments of a fit


@dataclass(frozen=True, eq=False, repr=False)
class IterativeProcess(Checks):
    """The posterior that ``gp_fit(solver="cg")`` returns. ``update`` gives a new one.

    Attributes:
        residual: ``[...]``, each task's true ‖y − A α‖ / ‖y‖, for its worst output.
        iterations: ``[...]``, the iterations that each task took, in the last fit or update.
    """

    # Pickles hold these names.
    residual: Tensor
    iterations: Tensor
    _covariance: CovarianceLike
    _x: Tensor  # [..., n, d], with the masked points on a real one
    _y: Tensor  # [..., n, C]
    _mask: Tensor | None
    _ridge: Tensor  # [...], the noise variance at weight 1
    _weights: Tensor  # [..., n]
    _alpha: Tensor  # A⁻¹ y, in float64
    _tolerance: float
    _options: Options
    _fingerprint: Fingerprint | None = None
    # A weak reference: a group that outlives ``destroy_process_group`` can abort Python's exit.
    _group: Callable[[], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_group": None}

    def __repr__(self) -> str:
        *tasks, n, outputs = self._alpha.shape
        return f"IterativeProcess({tasks=}, {n=}, width={self._x.shape[-1]}, {outputs=})"

    def predict(self, query: Tensor, variance: str | None = "diagonal") -> Posterior:
        """The latent function's mean ``[..., m, C]``, and a variance that is never too small.

        Args:
            query: the points to predict at, ``[..., m, d]``.
            variance: ``"diagonal"`` for each query's own, ``[..., m]``, mostly from its nearest
                points; ``"full"`` for the covariance between queries, ``[..., m, m]``, which takes
                a solve with m outputs; or None, which is by far the cheapest.
        """
        require_variance(variance)
        query = self._checked(query)
        support = self._support()
        mean = self._mean(support, query).to(query.dtype)
        if variance is None:
            return Posterior(mean, None)
        spread = variances(support, query, joint=variance == "full").to(query.dtype)
        failed = ~(self.residual[..., None] <= self._tolerance)
        if variance == "full":
            failed = failed[..., None]
        return Posterior(mean, spread.masked_fill(failed, torch.nan))

    @eagerly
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
            exact: True factors the queries' covariance, after a solve with m outputs. False takes
                the prior from random features, after a solve with count · C outputs, so that the
                variances are estimates. By default, up to 256 queries are exact. A
                covariance without such features is always exact.
        """
        require_count(count)
        query = self._checked(query)
        support = self._support()
        mean = self._mean(support, query).tile(int(count))
        draws = mean + deviations(support, query, mean.shape, Normal(generator, mean), exact)
        draws = draws.unflatten(-1, (int(count), self._y.shape[-1])).movedim(-2, 0)
        return draws.to(query.dtype).contiguous()

    def leave_one_out(self) -> NoReturn:
        """Raises ``NotImplementedError``, since it needs a factor."""
        raise NotImplementedError(
            "solver='cg' has no leave-one-out, which needs the diagonal of the inverse; hold out "
            "some points and predict them, or use solver='cholesky'"
        )

    def log_marginal(self) -> NoReturn:
        """Raises ``NotImplementedError``, since it needs a factor."""
        raise NotImplementedError(
            "solver='cg' has no marginal likelihood, which needs a determinant; choose "
            "hyperparameters with gp_log_marginal on a few thousand of the points"
        )

    @eagerly
    def update(
        self,
        x: Tensor,
        y: Tensor,
        *,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> "IterativeProcess":
        """The posterior with k more support points, iterated from this one's solution.

        Args:
            x: the new points, ``[..., k, d]``.
            y: their targets, ``[..., k, C]``.
            mask: ``[..., k]``, true for real points. Padding may hold anything.
            sample_weight: ``[..., k]``, ≥ 0. It divides a point's noise; 0 masks the point.
        """
        team = self._team()
        with team.together():
            rows = arguments.mask_and_weights(x, mask, sample_weight)
            x, y, rows, zero_rows = self._checked_support(x, y, rows)
            _refuse_zero_rows(zero_rows)
            solved = self._alpha.detach().nan_to_num(0)
            grown = replace(
                self,
                _x=joined([self._x, x], -2),
                _y=joined([self._y, y], -2),
                _mask=self._joined_mask(rows.get("mask"), x),
                _weights=joined([self._weights, _weights_of(rows, x)], -1, 1),
                _alpha=torch.nn.functional.pad(solved, (0, 0, 0, x.shape[-2])),
            )
            return grown._solved(team)

    def _solved(self, team: Team) -> "IterativeProcess":
        """The posterior that solves its own system, iterated from ``_alpha``."""
        support = self._support()
        y = support.real_rows(self._y)
        some = support.kernel.gram(self._x[..., :16, :])
        tolerance = y.new_full((1, 1), self._tolerance)
        if not team.agrees_on(self._x, y, support.noise[..., None], some, tolerance):
            raise ValueError(
                "the processes of the group were given different problems; each needs all of x "
                "and y, and the same kernel function, noise, weights and tolerance"
            )
        # The gradient of the noise is made from α itself, and not from its product with the gram.
        error = gradient_error(support) if support.noise.requires_grad else None
        solution = support.solve(y, team, start=self._alpha, error=error)
        missed = ~(solution.residual <= self._tolerance)
        alpha = support.accepted(solution, missed)
        alpha = alpha.masked_fill(missed.any(-1)[..., None, None], torch.nan)
        posterior = replace(
            self,
            residual=_largest(solution.residual),
            iterations=_largest(solution.iterations),
            _alpha=with_gradients(alpha, support, y, self._team),
        )
        return posterior._watching_its_function()

    def _support(self) -> Support:
        kernel = Kernel(self._covariance, self._x.dtype, self._options)
        return Support(kernel, self._x, self._ridge, self._weights, self._mask, self._tolerance)

    def _mean(self, support: Support, query: Tensor) -> Tensor:
        """The mean in float64, since its terms cancel the more, the less noise there is."""
        return support.precise.times(apart_from(self._x, query), self._alpha, self._x)

    def _team(self) -> Team:
        """The processes of the fit, or this one alone if their group is gone."""
        group = None if self._group is None else self._group()
        return Team(group if group is not None and is_alive(group) else None, self._x.device)


@eagerly
def condition_iteratively(
    checked: Callable[[], Checked],
    tolerance: float,
    group: Any,
    like: Any,
) -> IterativeProcess:
    """The posterior for the arguments that ``checked`` gives, on the device of ``like``."""
    device = like.device if isinstance(like, Tensor) else None
    if device is not None and device.type in ("mps", "meta"):
        raise ValueError(f"x is on {device}; solver='cg' needs a device that computes in float64")
    team = Team(group, device)
    with team.together():
        covariance, tensors, options, zero_rows = checked()
        _refuse_zero_rows(zero_rows)
        if not 0 < arguments.number("tolerance", tolerance, signed=True) < 1:
            raise ValueError(f"tolerance is {tolerance}; it must be above 0 and below 1")
        if options.jitter:
            raise ValueError("solver='cg' takes no jitter; raise noise_variance instead")
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        x, y = tensors["x"], tensors["y"]
        unsolved = IterativeProcess(
            residual=y.new_ones(()),
            iterations=y.new_zeros(()),
            _covariance=with_tensors(covariance, torch.clone),
            _x=x,
            _y=y,
            _mask=tensors.get("mask"),
            _ridge=tensors["ridge"],
            _weights=_weights_of(tensors, x),
            _alpha=y.new_zeros(()),
            _tolerance=float(tolerance),
            _options=options,
            _group=None if group is None else weakref.ref(group),
        )
        return unsolved._solved(team)


def _weights_of(rows: Tensors, x: Tensor) -> Tensor:
    """The sample weights of these points, which are 1 if none were given."""
    return rows["sample_weight"] if "sample_weight" in rows else x.new_ones(x.shape[-2])


def _largest(per_output: Tensor) -> Tensor:
    """The largest of each task's figures, or 0 if it has no output."""
    return torch.nn.functional.pad(per_output, (0, 1)).amax(-1)


def _refuse_zero_rows(rows: ZeroRows | None) -> None:
    if rows is not None:
        raise NotImplementedError(
            "solver='cg' has no derivative by a sample weight of 0; leave such points out with "
            "mask, give them a small weight, or use solver='cholesky'"
        )

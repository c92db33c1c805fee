"""Block conjugate gradients for one task's system A = k(x, x) + diag(noise).

The iteration multiplies in float32 for as long as that gains. Between its runs the residual is
computed anew in float64, and the next run corrects for it, so the result has float64's accuracy.
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.ops.exact.iterative.kernel import Kernel
from fastvrf.ops.exact.iterative.preconditioner import Preconditioner, inverse_root
from fastvrf.ops.exact.iterative.team import Team

MARGIN = 0.8  # of the tolerance: a run aims there, since the true residual is a little larger
PATIENCE = 200  # a run ends if so many iterations do not halve its residual
ROUNDINGS = 100  # and once it has shrunk to so many epsilons of its first one
DEPENDENT = 1e-13  # directions whose Gram matrix has a smaller eigenvalue are dropped
TIGHTEST = 1e-10  # of the residuals that are aimed at beyond the tolerance
OUTLIERS = 4  # targets that may be so large as to hide the others

Report = Callable[[float, float], None]  # takes the share that is done, and the residual


class Solution(NamedTuple):
    """A⁻¹ y, as far as it was reached."""

    alpha: Tensor  # [..., n, C]
    residual: Tensor  # [..., C], the true one, relative to y
    iterations: Tensor  # [..., C]


class _Smoothed:
    """A running blend of the iterates, whose residual never grows, while their own oscillates."""

    def __init__(self, residuals: Tensor, team: Team) -> None:
        self.step = torch.zeros_like(residuals)
        self.residuals = residuals.clone()
        self.team = team

    def add(self, step: Tensor, residuals: Tensor) -> None:
        """Move each column toward this iterate, as far as shrinks its residual."""
        change = residuals - self.residuals
        sums = torch.stack([(change * self.residuals).sum(0), change.square().sum(0)])
        along, length = self.team.summed(sums)
        share = (-along / length).nan_to_num(0, 0, 0).clamp(0, 1)
        self.step.lerp_(step, share)
        self.residuals.lerp_(residuals, share)


class Solver:
    """Solves one system for any number of right-hand sides, with one preconditioner."""

    def __init__(self, kernel: Kernel, x: Tensor, noise: Tensor, team: Team) -> None:
        self.x = x
        self.noise = noise
        self.team = team
        self.own = team.share(len(x))
        self.precise = kernel.precise(x)
        prior = self.precise.variances(x).mean()
        fits = team.of_first(_suits_float32(x, prior, noise).double())
        self.kernel = kernel.quick() if fits else self.precise
        # The second weighting keeps huge targets of little weight from hiding the other rows.
        weights = ((prior + noise.min()) / (prior + noise[self.own])).nan_to_num(1)
        self.weightings = torch.stack([torch.ones_like(weights), weights])

    @cached_property
    def preconditioner(self) -> Preconditioner:
        return Preconditioner(self.kernel, self.x, self.noise, self.team)

    def solve(
        self, y: Tensor, start: Tensor, tolerance: float, error: float | None, report: Report
    ) -> Solution:
        """Improve ``start`` until every column's residual is within the tolerance, or none gains.

        With ``error``, the solution must also be within that share of the exact one. It is once
        ‖residual‖ ≤ error · noise · ‖α‖, since no eigenvalue of A is below the least noise.
        All processes give and get all rows.
        """
        finite = y.isfinite().all(0) & start.isfinite().all(0)
        units = y.abs().amax(0)
        units = units.where(finite & (units > 0), 1)
        y = (y / units).where(finite, 0)
        needed = float(self.team.of_first(tolerance * _signal_share(y)))
        needed = min(max(needed, TIGHTEST), tolerance)
        y = y[self.own]
        alpha = (start[self.own] / units).where(finite, 0)
        norms = self._norms(y)

        def relative(residuals: Tensor) -> Tensor:
            return (self._norms(residuals) / norms.clamp(min=1e-300)).amax(0)

        def goal(alpha: Tensor) -> float:
            if error is None:
                return needed
            sure = error * self.noise.min() * self._norms(alpha)[0] / norms[0]
            least = self.team.of_first(sure.where(sure.isfinite(), 1).min())
            return min(max(float(least), TIGHTEST), needed)

        residuals = y - self._times(self.precise, alpha) if start.any() else y
        size = float(relative(residuals).max())
        aim = goal(alpha) if start.any() else needed
        iterations = 0
        while size > aim:
            step, count = self._run(residuals, relative, size, aim, report)
            iterations += count
            step += alpha
            remaining = y - self._times(self.precise, step)
            before = size
            if (after := float(relative(remaining).max())) < size:
                alpha, residuals, size = step, remaining, after
            if size > max(before / 2, aim) and not self._widen():
                break
            aim = goal(alpha)
        reached = relative(residuals).where(finite, torch.nan)
        alpha = self.team.gathered(alpha, len(self.x)) * units
        return Solution(alpha, reached, torch.full_like(reached, iterations, dtype=torch.int64))

    def _run(
        self,
        residuals: Tensor,
        relative: Callable[[Tensor], Tensor],
        size: float,
        aim: float,
        report: Report,
    ) -> tuple[Tensor, int]:
        """Iterate from 0 toward A⁻¹ residuals. Gives the best that it found, and its iterations."""
        enough = max(MARGIN * aim, ROUNDINGS * torch.finfo(self.kernel.dtype).eps * size)
        step = torch.zeros_like(residuals)
        best = _Smoothed(residuals, self.team)
        directions = self.preconditioner(residuals)
        mark = math.inf
        marked_at = 0
        for iteration in itertools.count(1):
            directions = self._orthonormal(directions).to(self.kernel.dtype).double()
            products = self._times(self.kernel, directions)
            curvature = self._dots(directions, products)
            root = inverse_root((curvature + curvature.mT) / 2, curvature.diagonal(), 0, self.team)
            inverse = root @ root.mT
            lengths = inverse @ self._dots(directions, residuals)
            step.addmm_(directions, lengths)
            residuals = residuals.addmm(products, lengths, alpha=-1)
            best.add(step, residuals)

            size = float(relative(best.residuals).max())
            report(math.log(min(size, 1)) / math.log(aim) if size > aim else 1, size)
            if size < mark / 2:
                mark, marked_at = size, iteration
            is_definite = 0 < root.shape[1] == len(root)
            if not (size > enough and is_definite and iteration < marked_at + PATIENCE):
                break
            fresh = self.preconditioner(residuals)
            directions = fresh.addmm_(directions, inverse @ self._dots(products, fresh), alpha=-1)
        return best.step, iteration

    def _widen(self) -> bool:
        """Multiply in float64 from now on. False if nothing is wider than the present dtype."""
        if self.kernel.dtype == self.precise.dtype:
            return False
        self.kernel = self.precise
        del self.preconditioner
        return True

    def _times(self, kernel: Kernel, rows: Tensor) -> Tensor:
        """This process's rows of A v, from its rows of v."""
        x, own = self.x, self.own
        product = kernel.times(x[own], rows).addcmul_(self.noise[own, None], rows)
        if self.team.size > 1:
            values = self.team.gathered(rows, len(x))
            for others in (slice(own.start), slice(own.stop, None)):
                product += kernel.times(x[own], values[others], x[others])
        return product

    def _orthonormal(self, columns: Tensor) -> Tensor:
        """An orthonormal basis of the columns, which outputs that depend on others do not widen."""
        dots = self._dots(columns, columns)
        return columns @ inverse_root(dots, dots.diagonal(), DEPENDENT, self.team)

    def _dots(self, left: Tensor, right: Tensor) -> Tensor:
        """leftᵀ right, over all processes' rows."""
        return self.team.summed(left.mT @ right)

    def _norms(self, columns: Tensor) -> Tensor:
        """Each column's norm under both weightings, ``[2, C]``."""
        return self.team.summed(self.weightings @ columns.square()).sqrt()


def _suits_float32(x: Tensor, prior: Tensor, noise: Tensor) -> Tensor:
    """Whether the points are within float32's range, and the noise is above its rounding."""
    rounding = torch.finfo(torch.float32).eps * math.sqrt(len(x)) * prior
    return (noise.median() >= rounding) & (x.abs() < 1e18).all()


def _signal_share(y: Tensor) -> Tensor:
    """The least share of a column's norm that is neither an offset nor a few outliers, or about 1.

    The residual must be as much smaller than the tolerance, or it would hide the signal.
    """
    squares = (y - y.median(0).values).square()
    if len(y) > 4 * OUTLIERS:
        squares.scatter_(0, squares.topk(OUTLIERS, 0).indices, 0)
    shares = 2 * squares.sum(0).sqrt() / y.norm(dim=0)
    return shares.where(shares > 0, 1).min()

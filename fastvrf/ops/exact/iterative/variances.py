"""Posterior variances that are never too small.

The posterior mean is the best linear estimate. So for any gains v, the mean squared error of vᵀ y,
k(q, q) − 2 vᵀ k(x, q) + vᵀ A v, is at least the posterior's variance. That error is computed in
float64, and only the choice of v is approximate.
"""

import warnings

import torch
from torch import Tensor

from fastvrf.engine.chunking import chunk_length
from fastvrf.engine.selection import workspace_on
from fastvrf.ops.cholesky import factored
from fastvrf.ops.exact.iterative.derivatives import eagerly, first_order_only
from fastvrf.ops.exact.iterative.kernel import Kernel
from fastvrf.ops.exact.iterative.progress import LateProgress
from fastvrf.ops.exact.iterative.support import COLUMNS, Support
from fastvrf.ops.exact.iterative.team import Team
from fastvrf.ops.exact.posterior import condition

FACTORED = 4096  # a support of so few points is simply factored
# Numbers of neighbors. A query has settled once a doubling leaves it this share of its variance.
NEIGHBORS = {256: 0.0, 512: 0.98, 1024: 0.96, 2048: 0.85}
CROWDED = 0.65  # if a doubling leaves less, neighbors only average noise, and thousands will not do
SOLVABLE = 65_536  # the most points on which a query that has not settled gets a solve
GAINS_ERROR = 0.1  # of a solve; it adds at most its square, as a share, to the variance


@eagerly
def variances(support: Support, query: Tensor, joint: bool) -> Tensor:
    """Each query's variance ``[..., m]``, or the ``joint`` one ``[..., m, m]``, in float64."""
    tasks = support.tasks_with(query)
    m = query.shape[-2]
    query = query.expand(*tasks, -1, -1)
    result = query.new_empty((*tasks, m, m) if joint else (*tasks, m), dtype=torch.float64)
    if result.numel() == 0:
        return result
    for index, _, task in support.each(tasks):
        points = query[index]
        if len(task.x) <= FACTORED:
            result[index] = _by_factor(task, points, joint)
        elif joint:
            sets = points.reshape(-1, *points.shape[-2:])
            result[index] = _by_solving(task, sets).view(*points.shape[:-1], m)
        else:
            result[index] = _each(task, points.flatten(0, -2)).view(points.shape[:-1])
    return first_order_only(result) if result.requires_grad else result


def _by_factor(task: Support, query: Tensor, joint: bool) -> Tensor:
    """The exact variance, from a Cholesky factor."""
    kernel = task.precise
    x = task.x.to(kernel.dtype)
    system = {"ridge": task.ridge.to(x.dtype), "sample_weight": task.weights.to(x.dtype)}
    options = kernel.options._replace(jitter=_jitter(kernel))
    posterior = condition(kernel.covariance, x, x.new_zeros(len(x), 1), system, options)
    spread = posterior._predict(query.to(x.dtype), "full" if joint else "diagonal").variance
    assert spread is not None
    return spread


def _each(task: Support, query: Tensor) -> Tensor:
    """Each query's variance, from its neighbors or, if those are not enough, from a solve."""
    quick = task.solver(Team()).kernel
    may_solve = len(task.x) <= SOLVABLE
    length = chunk_length(room=workspace_on(query.device), each=48 * len(task.x))
    parts = []
    with LateProgress("variances") as progress:
        for start in range(0, len(query), length):
            parts.append(_by_neighbors(task, quick, query[start : start + length], may_solve))
            progress.report(min((start + length) / len(query), 1))
    bounds, loose = (torch.cat(each) for each in zip(*parts, strict=True))
    if loose.any() and not may_solve:
        warnings.warn(
            f"the variances of {int(loose.sum())} queries may be much too large, since their "
            f"{max(NEIGHBORS):,} nearest points are not enough; use variance='full'",
            stacklevel=5,
        )
    elif loose.any():
        for some in loose.nonzero()[:, 0].split(COLUMNS):
            solved = _by_solving(task, query[some, None])[:, 0, 0]
            bounds = bounds.index_put((some,), solved.minimum(bounds[some]))
    return bounds.clamp(min=0)


def _by_neighbors(
    task: Support, quick: Kernel, query: Tensor, may_solve: bool
) -> tuple[Tensor, Tensor]:
    """Variances given each query's most correlated points, and which have not settled."""
    with torch.no_grad():
        totals = (quick.variances(task.x) + task.noise).to(quick.dtype)
        explained = quick.gram(task.x, query).square().mT / totals
        order = explained.nan_to_num(0).argsort(descending=True)
    bounds = task.precise.variances(query)
    loose = torch.ones_like(bounds, dtype=torch.bool)
    active = torch.arange(len(query), device=query.device)
    for count, settled in NEIGHBORS.items():
        if not len(active):
            break
        neighbors = order[:, _ranks(count, len(task.x)).to(order.device)]
        length = chunk_length(room=workspace_on(query.device), each=4 * 8 * neighbors.shape[1] ** 2)
        found = torch.cat(
            [_error(task, quick, query[b], neighbors[b]) for b in active.split(length)]
        )
        left = (found / bounds[active]).detach()
        bounds = bounds.index_put((active,), found.minimum(bounds[active]))
        if count > min(NEIGHBORS):
            loose[active] = left < settled
            is_hopeless = (left < CROWDED) & may_solve
            active = active[loose[active] & ~is_hopeless]
    return bounds, loose


def _ranks(count: int, n: int) -> Tensor:
    """The nearest ``count`` of n points, and a quarter as many that thin out toward the farthest.

    Without those, a query would settle among many copies of one point. A doubling keeps them all.
    """
    fractions = torch.arange(count // 4 + 1, dtype=torch.float64) / (count // 4)
    farther = min(NEIGHBORS) * ((n - 1) / min(NEIGHBORS)) ** fractions
    return torch.cat([torch.arange(count), farther.long()]).unique()


def _error(task: Support, quick: Kernel, query: Tensor, neighbors: Tensor) -> Tensor:
    """The mean squared error of each query's best estimate from its own neighbors, ``[m, k]``."""
    x = task.x[neighbors]
    noise = task.noise[neighbors]
    cross = task.precise.gram(x, query[:, None]).double()
    with torch.no_grad():
        system = quick.gram(x).contiguous()
        system.diagonal(dim1=-2, dim2=-1).add_(noise.clamp(max=1e30))
        options = quick.options._replace(jitter=_jitter(quick), check=False)
        gains = factored(system, cross.to(quick.dtype), {"ridge": system.new_zeros(())}, options)
    v = gains.alpha.double().nan_to_num(0, 0, 0)
    pulled = task.precise.times(x, v) + noise[..., None] * v
    return task.precise.variances(query) - (v * (2 * cross - pulled)).sum((-2, -1))


def _by_solving(task: Support, query: Tensor) -> Tensor:
    """The joint variance of each set of queries, ``[sets, m, d]``, with gains from a solve."""
    cross = task.precise.gram(task.x, query).double()
    solution = task.solve(cross, Team(), error=GAINS_ERROR)
    gains = task.accepted(solution, solution.residual > task.tolerance)
    explained = gains.mT @ (2 * cross - task.times(gains))
    return task.precise.gram(query) - (explained + explained.mT) / 2


def _jitter(kernel: Kernel) -> float:
    """For a system that rounding makes indefinite. More noise can only widen a variance."""
    return 16 * torch.finfo(kernel.dtype).eps

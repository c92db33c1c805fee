"""Gaussian-process regression with an exact covariance and a prior mean of zero."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastvrf.backends import BACKENDS
from fastvrf.covariances.base import CovarianceLike
from fastvrf.ops.engine import arguments
from fastvrf.ops.engine.autograd import apply
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.density import LOG_DENSITY
from fastvrf.ops.exact.fused import LINEAR
from fastvrf.ops.solve import krr_solve
from fastvrf.reference import Posterior, apart_from, without_padding

CROSS_GRAMS = 16  # matrices of a block's size that share the workspace


def gp_log_marginal(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The log marginal likelihood, log N(y; 0, k(x, x) + noise_variance I), summed over outputs.

    The C outputs are independent processes with one covariance, so one factorisation serves all.

    Args:
        covariance: one from ``fastvrf.covariances``, or any callable ``k(x, x2)`` written in torch.
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``.
        noise_variance: a number ≥ 0, or a tensor with one value per task.
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a task fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to let a GPU use fewer bits in its products.

    Returns:
        ``[...]``.

    Example:
        >>> from fastvrf.covariances import Matern
        >>> gp_log_marginal(Matern(2.0), torch.randn(8, 25, 4), torch.randn(8, 25, 5), 0.1).shape
        torch.Size([8])
    """
    options, jitter = (backend, precision), arguments.number("jitter", jitter)
    covariance, t = _checked(covariance, {"x": x, "y": y}, noise_variance, mask, options)
    prior = gram.evaluate(covariance, {"x": t["x"]}, *options)
    system = {"gram": prior, "y": t["y"], **arguments.system(prior, t["noise_variance"], mask)}
    return apply(LOG_DENSITY, system, *options, None, jitter, check)[0]


def gp_predict(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    query: Tensor,
    noise_variance: Tensor | float,
    *,
    variance: str | None = "diagonal",
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Posterior:
    """The posterior of the latent function at the queries. For new targets, add the noise variance.

    With A = k(x, x) + noise_variance I, the mean is k(query, x) A⁻¹ y, and the variance is
    k(query, query) − k(query, x) A⁻¹ k(x, query), the same for every output.

    Args:
        covariance: one from ``fastvrf.covariances``, or any callable ``k(x, x2)`` written in torch.
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``.
        query: the points to predict at, ``[..., m, d]``.
        noise_variance: a number ≥ 0, or a tensor with one value per task.
        variance: ``"diagonal"`` for each query's own, which is never negative; ``"full"`` for the
            covariance between queries; or None, which is cheapest.
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a task fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to let a GPU use fewer bits in its products.

    Returns:
        A named tuple of ``mean`` ``[..., m, C]`` and ``variance``: ``[..., m]``, ``[..., m, m]`` or
        None.

    Example:
        >>> from fastvrf.covariances import RBF
        >>> x, y, query = torch.zeros(1, 1), torch.ones(1, 1), torch.tensor([[0.0], [100.0]])
        >>> mean, variance = gp_predict(RBF(1.0), x, y, query, 3.0)
        >>> mean.tolist(), variance.tolist()
        ([[0.25], [0.0]], [0.75, 1.0])
    """
    if not (variance is None or (isinstance(variance, str) and variance in ("diagonal", "full"))):
        raise ValueError(f"variance is {variance!r}; it must be 'diagonal', 'full' or None")
    options, jitter = (backend, precision), arguments.number("jitter", jitter)
    points = {"x": x, "y": y, "query": query}
    covariance, t = _checked(covariance, points, noise_variance, mask, options)
    x, y, query, noise = t["x"], t["y"], t["query"], t["noise_variance"]
    query = apart_from(x, query)
    prior = gram.evaluate(covariance, {"x": x}, *options)
    solve: dict[str, Any] = {"mask": mask, "jitter": jitter, "check": check}
    solve |= {"backend": backend, "precision": precision}

    def cross_gram(query: Tensor) -> Tensor:
        cross = gram.evaluate(covariance, {"x": x, "x2": query}, *options)  # [..., n, m]
        return cross if mask is None else torch.where(mask[..., None], cross, 0)

    def posterior(query: Tensor) -> list[Tensor]:
        cross = cross_gram(query)
        if cross.dim() == 2 and noise.dim() == 0 and y.dim() > 2:  # only the means have tasks
            alpha, beta = (krr_solve(prior, side, noise, **solve) for side in (y, cross))
        else:
            solved = krr_solve(prior, _side_by_side(y, cross), noise, **solve)
            alpha, beta = solved.split([y.shape[-1], cross.shape[-1]], -1)
        mean = _transposed_times(cross, alpha, options)
        if variance == "diagonal":
            spread = gram.evaluate_diagonal(covariance, query, cross.dim() - 2)
            return [mean, (spread - (cross * beta).sum(-2)).expand(mean.shape[:-1]).clamp(min=0)]
        spread = gram.evaluate(covariance, {"x": query}, *options)
        spread = spread - _transposed_times(cross, beta, options)
        return [mean, (spread + spread.mT).expand(*mean.shape[:-1], -1) / 2]

    if variance == "full":
        return Posterior(*posterior(query))
    if variance == "diagonal":
        return Posterior(*_by_blocks(posterior, query, prior))
    if noise.dim():  # its tasks may be the queries' alone
        y = torch.broadcast_tensors(y, noise[..., None, None])[0]
    alpha = krr_solve(prior, y, noise, **solve)
    [mean] = _by_blocks(
        lambda block: [_transposed_times(cross_gram(block), alpha, options)], query, prior
    )
    return Posterior(mean, None)


def _by_blocks(
    work: Callable[[Tensor], list[Tensor]], query: Tensor, prior: Tensor
) -> list[Tensor]:
    """The means ``[..., m, C]`` and any variances ``[..., m]``, a block of queries at a time.

    A block has at least n queries, so that to factor the prior again for each costs little.
    """
    n, m = prior.shape[-1], query.shape[-2]
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or m <= n:  # any m, in a graph
        return work(query)
    tasks = math.prod(torch.broadcast_shapes(prior.shape[:-2], query.shape[:-2]))
    budget = BACKENDS["cpu" if query.is_cpu else "cuda"].workspace // CROSS_GRAMS
    size = max(n, budget // max(1, tasks * (n + query.shape[-1]) * query.itemsize), 1)
    if m <= size:
        return work(query)
    results: list[Tensor] = []
    for start in range(0, m, size):
        parts = work(query[..., start : start + size, :])
        for index, (part, axis) in enumerate(zip(parts, (-2, -1), strict=False)):
            if not start:  # one result: small ones among freed grams would keep those in use
                results.append(part.new_empty(*part.shape[:axis], m, *part.shape[axis:][1:]))
            results[index].narrow(axis, start, part.shape[axis]).copy_(part)
    return results


def _checked(
    covariance: CovarianceLike,
    tensors: dict[str, Tensor],
    noise_variance: Tensor | float,
    mask: Tensor | None,
    options: tuple[str | None, str],
) -> tuple[CovarianceLike, dict[str, Tensor]]:
    tensors |= arguments.system(tensors["x"], noise_variance, mask, "noise_variance")
    covariance, tensors = gram.checked(covariance, tensors, *options)
    return covariance, tensors | {"x": without_padding(tensors["x"], mask)}


def _transposed_times(a: Tensor, b: Tensor, options: tuple[str | None, str]) -> Tensor:
    """aᵀ b. Unlike ``torch.matmul``, it ignores autocast and the TF32 flags."""
    return apply(LINEAR, {"x": a.mT, "x2": b.mT}, *options)[0]


def _side_by_side(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[:-2] != b.shape[:-2]:
        tasks = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = a.expand(*tasks, -1, -1), b.expand(*tasks, -1, -1)
    return torch.cat([a, b], -1)

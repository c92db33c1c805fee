"""Gaussian-process regression with an exact covariance and a prior mean of zero."""

from typing import Any, Literal, overload

from torch import Tensor

from fastvrf.covariances.base import CovarianceLike
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.checks import require_variance
from fastvrf.ops.exact.density import LOG_DENSITY
from fastvrf.ops.exact.iterative.posterior import Checked, IterativeProcess, condition_iteratively
from fastvrf.ops.exact.posterior import (
    GaussianProcess,
    condition,
    condition_on_copies,
    with_zero_rows,
)
from fastvrf.ops.exact.zero_weights import ZeroRows
from fastvrf.reference import Posterior, without_padding


@overload
def gp_fit(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    solver: Literal["cholesky"] = ...,
    **keywords: Any,
) -> GaussianProcess: ...


@overload
def gp_fit(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    solver: Literal["cg"],
    **keywords: Any,
) -> IterativeProcess: ...


def gp_fit(  # type: ignore[misc]
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    solver: str = "cholesky",
    tolerance: float = 1e-3,
    group: Any = None,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> GaussianProcess | IterativeProcess:
    """Condition a Gaussian process on its support once, to predict and sample from it many times.

    The posterior keeps copies of its tensors and of the kernel function's, so an optimizer's step
    does not change it. Gradients still reach the originals.

    Args:
        covariance: a kernel function from ``fastvrf.covariances``, or any callable ``k(x, x2)``
            written in torch.
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``.
        noise_variance: a number ≥ 0, or a tensor with one value per task.
        solver: ``"cholesky"`` factors an n × n matrix. ``"cg"`` iterates by conjugate gradients,
            in memory that is linear in n, and is faster for many thousands of points.
        tolerance: for ``"cg"``, the largest residual ‖y − A α‖ / ‖y‖ of any output, where A is the
            Gram matrix with the noise. A task that cannot reach it fails.
        group: for ``"cg"``, a process group such as ``torch.distributed.group.WORLD``. All its
            processes must make the same call, and each then computes a share of the solve.
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's noise variance; 0 masks the point.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a task fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        A posterior with the methods ``predict``, ``sample``, ``leave_one_out``, ``log_marginal``
        and ``update``, all differentiable. With ``"cg"`` it has ``predict``, ``sample`` and
        ``update``, and each task's ``residual`` and ``iterations``.

    Example:
        >>> from fastvrf.covariances import RBF
        >>> x, query = torch.rand(30, 2), torch.rand(100, 2)
        >>> posterior = gp_fit(RBF(0.3), x, x.sum(1, keepdim=True), 0.01)
        >>> mean, variance = posterior.predict(query)
        >>> posterior.update(query[:1], mean[:1]).sample(query, 16).shape
        torch.Size([16, 100, 1])
    """

    def checked() -> Checked:
        options = arguments.options(
            backend=backend, precision=precision, jitter=jitter, check=check
        )
        system = arguments.system(x, noise_variance, mask, sample_weight, "noise_variance")
        valid, given = gram.checked(covariance, {"x": x, "y": y} | system, options)
        return valid, for_solver(given, check), options, ZeroRows.among(given)

    if solver == "cg":  # it checks where the group would learn of a bad argument
        return condition_iteratively(checked, tolerance, group, like=x)
    if solver != "cholesky":
        raise ValueError(f"solver is {solver!r}; it must be 'cholesky' or 'cg'")
    if group is not None:
        raise ValueError("group is given, but only solver='cg' can share its work")
    valid, tensors, options, zero_rows = checked()
    return with_zero_rows(condition_on_copies(valid, tensors, options), zero_rows)


def gp_log_marginal(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The log marginal likelihood, log N(y; 0, k(x, x) + noise_variance I), summed over outputs.

    The C outputs are independent processes with one kernel function, so one factorization serves
    all.

    Args:
        covariance: a kernel function from ``fastvrf.covariances``, or any callable ``k(x, x2)``
            written in torch.
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``.
        noise_variance: a number ≥ 0, or a tensor with one value per task.
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's noise variance; 0 masks the point.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a task fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        ``[...]``.

    Example:
        >>> from fastvrf.covariances import Matern
        >>> gp_log_marginal(Matern(2.0), torch.randn(8, 25, 4), torch.randn(8, 25, 5), 0.1).shape
        torch.Size([8])
    """
    options = arguments.options(backend=backend, precision=precision, jitter=jitter, check=check)
    system = arguments.system(x, noise_variance, mask, sample_weight, "noise_variance")
    covariance, given = gram.checked(covariance, {"x": x, "y": y} | system, options)
    tensors = for_solver(given, check)
    prior = gram.evaluate(covariance, {"x": tensors.pop("x")}, options)
    return apply(LOG_DENSITY, {"gram": prior} | tensors, options)[0]


def gp_predict(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    query: Tensor,
    noise_variance: Tensor | float,
    *,
    variance: str | None = "diagonal",
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Posterior:
    """The posterior of the latent function at the queries. For new targets, add the noise variance.

    With A = k(x, x) + noise_variance I, the mean is k(query, x) A⁻¹ y, and the variance is
    k(query, query) − k(query, x) A⁻¹ k(x, query), the same for every output. To predict again
    from the same support, use ``gp_fit``.

    Args:
        covariance: a kernel function from ``fastvrf.covariances``, or any callable ``k(x, x2)``
            written in torch.
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``.
        query: the points to predict at, ``[..., m, d]``.
        noise_variance: a number ≥ 0, or a tensor with one value per task.
        variance: ``"diagonal"`` for each query's own, which is never negative; ``"full"`` for the
            covariance between queries; or None, which is cheapest.
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's noise variance; 0 masks the point.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a task fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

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
    require_variance(variance)
    options = arguments.options(backend=backend, precision=precision, jitter=jitter, check=check)
    system = arguments.system(x, noise_variance, mask, sample_weight, "noise_variance")
    given = {"x": x, "y": y, "query": query} | system
    covariance, given = gram.checked(covariance, given, options)
    system = for_solver(given, check)
    x, y, query = system.pop("x"), system.pop("y"), system.pop("query")
    posterior = condition(covariance, x, y, system, options)
    posterior = with_zero_rows(posterior, ZeroRows.among(given))
    return posterior._predict(query, variance)


def for_solver(tensors: dict[str, Tensor], check: bool) -> dict[str, Tensor]:
    """Checked tensors as the solver takes them, with the noise variance as ``ridge``."""
    tensors = arguments.absent_rows_masked(tensors, check)
    tensors = tensors | {"x": without_padding(tensors["x"], tensors.get("mask"))}
    return {"ridge" if name == "noise_variance" else name: t for name, t in tensors.items()}

"""Ridge solves on given grams."""

import torch
from torch import Tensor

from fastvrf import reference
from fastvrf._cholesky import mirrored
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply
from fastvrf.engine.call import Call
from fastvrf.engine.interface import Solution
from fastvrf.engine.operator import Operator
from fastvrf.engine.rewrites import folding
from fastvrf.reference import KrrSolution


def krr_solve(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The coefficients of kernel ridge regression, α = (gram + ridge I)⁻¹ y.

    Args:
        gram: ``[..., n, n]``. Only its lower triangle is read, and its gradient is symmetric.
        y: targets, ``[..., n, C]``.
        ridge: a number ≥ 0, or a tensor with one value per task. ``krr_path`` takes several.
        mask: ``[..., n]``, true for real points. Padding may hold anything; its rows of α are 0.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's ridge: 2 equals a repeated row, and
            0 a masked one.
        jitter: if positive, a task that fails is tried again with this multiple of its mean
            diagonal added, then 10 times as much, up to 10,000 times.
        check: raise if a task fails. Otherwise its results are NaN, and nothing is read from the
            device. Left out under ``torch.compile``, ``vmap`` and graph capture.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        ``[..., n, C]``.

    Raises:
        torch.linalg.LinAlgError: a task's system is not positive definite, or not finite.

    Example:
        >>> krr_solve(3 * torch.eye(2), torch.tensor([[4.0], [8.0]]), 1.0).tolist()
        [[1.0], [2.0]]
    """
    tensors = {"gram": gram, "y": y, **arguments.system(gram, ridge, mask, sample_weight)}
    options = arguments.options(backend=backend, precision=precision, jitter=jitter, check=check)
    return apply(_SOLVE, tensors, options)[0]


def krr_solve_ex(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    backend: str | None = None,
    precision: str = "full",
) -> KrrSolution:
    """Solve α = (gram + ridge I)⁻¹ y, with a report on each task in place of an exception.

    Args:
        gram: ``[..., n, n]``. Only its lower triangle is read.
        y: targets, ``[..., n, C]``.
        ridge: a number ≥ 0, or a tensor with one value per task.
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's ridge: 2 equals a repeated row, and
            0 a masked one.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        A named tuple of ``alpha`` ``[..., n, C]`` and, each ``[...]``: ``logdet``, the system's
        log-determinant over its real points; ``info``, 0 or the 1-based pivot that was not
        positive and finite; and ``jitter``, what was added to the diagonal beside the ridge.

    Example:
        >>> grams = torch.stack([torch.eye(2), -torch.eye(2)])
        >>> krr_solve_ex(grams, torch.ones(2, 1), 0.1).info.tolist()
        [0, 1]
    """
    tensors = {"gram": gram, "y": y, **arguments.system(gram, ridge, mask, sample_weight)}
    options = arguments.options(backend=backend, precision=precision, jitter=jitter, check=False)
    alpha, logdet, info, added, *_ = apply(_SOLVE_EX, tensors, options, all_results=True)
    return KrrSolution(alpha, logdet, info, added)


def solve(call: Call, gram: Tensor) -> Solution:
    """Solve with A = gram + ridge W⁻¹, and add the results that the call needs."""
    y = call["y"]
    weights = call.get("sample_weight")
    if weights is not None:  # √W A √W has one ridge for all points
        roots = weights.sqrt()[..., None]
        gram = (gram * roots).mul_(roots.mT)
        y = y * roots
    keep_factor = "factor" in call.needs
    solution = call.backend.solve(
        gram, y, call["ridge"], call.get("mask"), call.options.jitter, keep_factor
    )
    if weights is not None:
        solution.alpha.mul_(roots)
        solution.logdet.sub_(weights.log().sum(1))
        if solution.factor is not None:
            solution.factor.div_(roots)
    add_solution(call, solution)
    return solution


def add_solution(call: Call, solution: Solution) -> Tensor:
    """Add each part of the solution that the call needs, and give α."""
    for name, result in zip(solution._fields, solution, strict=True):
        call.add(name, result)
    return solution.alpha


def wants_noise(call: Call) -> bool:
    """Whether a gradient through the diagonal, ridge / w, is needed."""
    return "ridge" in call.needs or "sample_weight" in call.needs


def add_noise_grad(call: Call, left: Tensor, right: Tensor | None = None) -> None:
    """Add the gradients that follow through ridge / w from that of A: left rightᵀ, or left."""
    weights = call.get("sample_weight")
    if right is None:
        left = left.diagonal(dim1=1, dim2=2)[..., None]
    if weights is not None:
        left = left / weights[..., None]  # before a product underflows
    diagonal = (left if right is None else left * right).sum(2)
    if weights is not None:
        ridge = (call["ridge"] + call["jitter"])[:, None]
        call.add("sample_weight", (diagonal / weights).mul_(ridge).neg_())
    call.add("ridge", diagonal.sum(1))


def add_zero_weight_grad(call: Call, residuals: Tensor, pulls: Tensor) -> None:
    """Add ⟨residual, pull⟩ for each row of weight 0, or 0 for one that holds no numbers."""
    zero = (call["raw_weight"] == 0) & ~call["mask"]
    call.add("raw_weight", torch.where(zero, (residuals * pulls).sum(2).nan_to_num_(0, 0, 0), 0))


def _forward(call: Call) -> None:
    solve(call, call["gram"])


def _backward(call: Call) -> None:
    """The gradient of y is β = A⁻¹ α′, and that of A is −β αᵀ + logdet′ A⁻¹ and L's share."""
    alpha = call["alpha"]
    factor = call["factor"]
    noise = wants_noise(call)
    terms = []  # of the gradient of A
    if "logdet.grad" in call.tensors and ("gram" in call.needs or noise):
        diagonal = torch.diag_embed(call["logdet.grad"][:, None].expand(alpha.shape[:2]))
        terms.append(call.backend.substitute(factor, call.real_rows(diagonal)))
    if "factor.grad" in call.tensors and ("gram" in call.needs or noise):
        terms.append(_through_factor(call))
    if noise:
        for term in terms:
            add_noise_grad(call, term)
    if "alpha.grad" in call.tensors:
        beta = call.backend.substitute(factor, call.real_rows(call["alpha.grad"]))
        call.add("y", beta)
        if noise:
            add_noise_grad(call, -beta, alpha)
        if "gram" in call.needs:
            terms.append(call.inner(-beta, alpha))
        if "raw_weight" in call.needs:
            _through_zero_weights(call, beta)
    if "gram" in call.needs:
        total = sum(terms[1:], terms[0])
        call.add("gram", (total + total.mT).mul_(0.5))


def _through_zero_weights(call: Call, beta: Tensor) -> None:
    """Add the gradient of the weights that are 0.

    A row of weight 0 has the residual y − gram α, and the pull (α′ − gram β) / ridge.
    """
    gram = torch.where(call["mask"][:, None], mirrored(call["gram"]), 0)
    fitted = call.inner(gram, call["alpha"].mT)
    taken = call.inner(gram, beta.mT)
    ridge = (call["ridge"] + call["jitter"])[:, None, None]
    add_zero_weight_grad(call, call["y"] - fitted, (call["alpha.grad"] - taken).div_(ridge))


def _through_factor(call: Call) -> Tensor:
    """The gradient of A that follows from that of L.

    L⁻ᵀ Pᵀ L⁻¹, where P is the lower triangle of Lᵀ L′, with its diagonal halved.
    """
    upper = call["factor"].mT
    lower = call.inner(upper, call["factor.grad"].tril().mT).tril_()
    lower.diagonal(dim1=1, dim2=2).mul_(0.5)
    half = call.backend.solve_triangular(upper, call.real_rows(lower), upper=True)
    return call.backend.solve_triangular(upper, call.real_rows(half.mT), upper=True)


_SOLVE = Operator(
    name="krr_solve",
    formula=reference.krr_solve,
    formula_options=("jitter", "check"),
    forward=_forward,
    backward=_backward,
    outputs=("alpha",),
    reports=("info",),
    saved=("alpha", "factor", "jitter"),
    rewriter=folding(y="C"),
    takes_raw_weight=True,
)
_SOLVE_EX = Operator(
    name="krr_solve_ex",
    formula=reference.krr_solve_ex,
    formula_options=("jitter",),
    forward=_forward,
    backward=_backward,
    outputs=("alpha", "logdet"),
    reports=("info", "jitter"),
    saved=("alpha", "factor", "jitter"),
    rewriter=folding(y="C"),
    takes_raw_weight=True,
)
FACTOR = Operator(
    name="krr_factor",
    formula=reference.krr_factor,
    formula_options=("jitter", "check"),
    forward=_forward,
    backward=_backward,
    outputs=("alpha", "logdet", "factor"),
    reports=("info", "jitter"),
    saved=("alpha", "factor", "jitter"),
)

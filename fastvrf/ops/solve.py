"""Ridge solves on given grams."""

import torch
from torch import Tensor

from fastvrf import reference
from fastvrf.backends.interface import Solution
from fastvrf.ops.engine import arguments
from fastvrf.ops.engine.autograd import apply
from fastvrf.ops.engine.chunking import Call
from fastvrf.ops.engine.operator import Operator
from fastvrf.ops.engine.rewrites import folding
from fastvrf.reference import KrrSolution


def krr_solve(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The coefficients of kernel ridge regression, α = (gram + ridge I)⁻¹ y.

    Args:
        gram: ``[..., n, n]``. Only its lower triangle is read, and its gradient is symmetric.
        y: targets, ``[..., n, C]``.
        ridge: a number ≥ 0, or a tensor with one value per task.
        mask: ``[..., n]``, true for real points. Padding may hold anything; its rows of α are 0.
        jitter: if positive, a task that fails is tried again with this multiple of its mean
            diagonal added, then 10 times as much, up to 10,000 times.
        check: raise if a task fails. Otherwise its results are NaN, and nothing is read from the
            device. Left out under ``torch.compile``, ``vmap`` and graph capture.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to let a GPU use fewer bits in its products.

    Returns:
        ``[..., n, C]``.

    Raises:
        torch.linalg.LinAlgError: a task's system is not positive definite, or not finite.

    Example:
        >>> krr_solve(3 * torch.eye(2), torch.tensor([[4.0], [8.0]]), 1.0).tolist()
        [[1.0], [2.0]]
    """
    tensors = {"gram": gram, "y": y, **arguments.system(gram, ridge, mask)}
    jitter = arguments.number("jitter", jitter)
    return apply(_SOLVE, tensors, backend, precision, None, jitter, check)[0]


def krr_solve_ex(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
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
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to let a GPU use fewer bits in its products.

    Returns:
        A named tuple of ``alpha`` ``[..., n, C]`` and, each ``[...]``: ``logdet``, the system's
        log-determinant over its real points; ``info``, 0 or the 1-based pivot that was not
        positive and finite; and ``jitter``, what was added to the diagonal beside the ridge.

    Example:
        >>> grams = torch.stack([torch.eye(2), -torch.eye(2)])
        >>> krr_solve_ex(grams, torch.ones(2, 1), 0.1).info.tolist()
        [0, 1]
    """
    tensors = {"gram": gram, "y": y, **arguments.system(gram, ridge, mask)}
    jitter = arguments.number("jitter", jitter)
    return KrrSolution(*apply(_SOLVE_EX, tensors, backend, precision, None, jitter, every=True)[:4])


def solve(call: Call, gram: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
    """Solve the call's systems, add the results that it needs, and return alpha.

    The results are in the call's dtype, even if the gram and y are in a wider one.
    """
    keep, ridge, dtype = "factor" in call.needs, call["ridge"], call.layout.dtype
    wider = gram.dtype != dtype
    ridge = ridge.to(gram.dtype) if wider else ridge
    solution = call.backend.solve(gram, y, ridge, mask, call.options.jitter, keep)
    if wider:
        solution = Solution._make(
            t if t is None or t is solution.info else t.to(dtype) for t in solution
        )
    return add_solution(call, solution)


def add_solution(call: Call, solution: Solution) -> Tensor:
    for name, result in zip(solution._fields, solution, strict=True):
        call.add(name, result)
    return solution.alpha


def _forward(call: Call) -> None:
    solve(call, call["gram"], call["y"], call.get("mask"))


def _backward(call: Call) -> None:
    alpha, factor = call["alpha"], call["factor"]
    terms = []  # of the gradient of gram + ridge I
    if "alpha.grad" in call.tensors:
        beta = call.backend.substitute(factor, call.real_rows(call["alpha.grad"]))
        call.add("y", beta)
        if "ridge" in call.needs:
            call.add("ridge", -(alpha * beta).sum((1, 2)))
        if "gram" in call.needs:
            terms.append(call.inner(-beta, alpha))
    if "logdet.grad" in call.tensors and ("gram" in call.needs or "ridge" in call.needs):
        diagonal = torch.diag_embed(call["logdet.grad"][:, None].expand(alpha.shape[:2]))
        terms.append(call.backend.substitute(factor, call.real_rows(diagonal)))
        call.add("ridge", terms[-1].diagonal(dim1=1, dim2=2).sum(1))
    if "gram" in call.needs:
        total = sum(terms[1:], terms[0])
        call.add("gram", (total + total.mT).mul_(0.5))


_SOLVE = Operator(
    "krr_solve",
    reference.krr_solve,
    ("jitter", "check"),
    _forward,
    _backward,
    outputs=("alpha",),
    reports=("info",),
    saved=("alpha", "factor", "jitter"),
    rewriter=folding(y="C"),
)
_SOLVE_EX = Operator(
    "krr_solve_ex",
    reference.krr_solve_ex,
    ("jitter",),
    _forward,
    _backward,
    outputs=("alpha", "logdet"),
    reports=("info", "jitter"),
    saved=("alpha", "factor", "jitter"),
    rewriter=folding(y="C"),
)

"""A system's Cholesky factor as a value, and the differentiable solves that use it again."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced
from fastvrf.backends.cpu import SMALL_TRIANGLE
from fastvrf.engine.autograd import apply, is_plain_eager
from fastvrf.engine.chunking import Call
from fastvrf.engine.operator import Operator
from fastvrf.ops.exact.fused import LINEAR
from fastvrf.ops.folding import by_folding, shared_axes
from fastvrf.ops.solve import FACTOR

PANELS, NARROWEST = 8, 256  # of the columns of a factor's inverse
BLOCK = 512  # rows and columns of a factor that make a product at full speed
MANY_POINTS, MANY_OUTPUTS = 2048, 64  # from which a CPU is faster to solve apart from factoring


class Solving(NamedTuple):
    """The keywords of a call, which all its steps share."""

    backend: str | None = None
    precision: str = "full"
    jitter: float = 0.0
    check: bool = True


class Factored(NamedTuple):
    """A = L Lᵀ. All but ``alpha`` have the system's own tasks, and not those of y."""

    alpha: Tensor  # A⁻¹ y
    logdet: Tensor
    factor: Tensor  # L
    info: Tensor
    jitter: Tensor


def factored(gram: Tensor, y: Tensor, system: dict[str, Tensor], solving: Solving) -> Factored:
    """``system`` holds the ridge, and any mask and weights. All may broadcast with the gram."""
    tasks, mask = gram.shape[:-2], system.get("mask")
    if system["ridge"].dim() or mask is not None:  # any weights have the mask's tasks
        others = () if mask is None else mask.shape[:-1]
        tasks = torch.broadcast_shapes(tasks, system["ridge"].shape, others)
        gram = gram.expand(*tasks, -1, -1)
    pairs = zip(y.shape[-3::-1], tasks[::-1], strict=False)
    apart = y.dim() > gram.dim() or any(own == 1 and size != 1 for size, own in pairs)
    if not is_traced() and gram.is_cpu:
        apart = apart or (y.shape[-2] >= MANY_POINTS and y.shape[-1] >= MANY_OUTPUTS)
    tensors = {"gram": gram, "y": gram.new_zeros(gram.shape[-1], 1) if apart else y} | system
    backend, precision, jitter, check = solving
    result = Factored(*apply(FACTOR, tensors, backend, precision, None, jitter, check, every=True))
    return result._replace(alpha=substitute(result.factor, y, mask, solving)) if apart else result


def substitute(factor: Tensor, y: Tensor, mask: Tensor | None, solving: Solving) -> Tensor:
    """(L Lᵀ)⁻¹ y, in which masked rows are 0."""
    y = y if mask is None else y.where(mask[..., None], 0)
    return solve_triangular(factor, solve_triangular(factor, y, solving), solving, transposed=True)


def solve_triangular(
    factor: Tensor, y: Tensor, solving: Solving, transposed: bool = False
) -> Tensor:
    """L⁻¹ y, or L⁻ᵀ y."""
    if factor.dim() == 2 and y.dim() > 2:  # else torch would copy the factor for each task
        columns = y.movedim(-2, 0)
        solved = solve_triangular(factor, columns.flatten(1), solving, transposed)
        return solved.reshape(columns.shape).movedim(0, -2)
    if y.dim() > 2 and (axes := shared_axes(y, factor)):
        return by_folding(
            lambda rows: solve_triangular(factor, rows.mT, solving, transposed).mT, y.mT, axes
        ).mT
    if is_plain_eager((factor, y)) and y.is_cpu and factor.dim() == 2 and len(y) > SMALL_TRIANGLE:
        return _formula(transposed, factor, y)  # what every backend would run, with less Python
    operator = _UPPER if transposed else _LOWER
    return apply(operator, {"triangle": factor, "y": y}, solving.backend, "full")[0]


def inverse_diagonal(factor: Tensor, solving: Solving) -> Tensor:
    """The diagonal of (L Lᵀ)⁻¹: the squared lengths of L⁻¹'s columns."""
    return _of_inverse_columns(lambda panel: panel.square().sum(-2), factor, solving)


def inverse_excess(factor: Tensor, solving: Solving) -> Tensor:
    """Lᵢᵢ² ((L Lᵀ)⁻¹)ᵢᵢ − 1, with all its digits however small it is."""

    def excess(panel: Tensor) -> Tensor:
        first = panel.diagonal(dim1=-2, dim2=-1)[..., None, :]
        if not is_plain_eager([panel]):
            return (panel.tril(-1) / first).square().sum(-2)
        panel.mul_(first.reciprocal()).diagonal(dim1=-2, dim2=-1).zero_()
        return panel.square_().sum(-2)

    return _of_inverse_columns(excess, factor, solving)


def earlier_squares(factor: Tensor) -> Tensor:
    """The squared length of each row of L before its diagonal, a few rows at a time."""
    if is_traced() or factor.shape[-1] <= BLOCK:
        return factor.tril(-1).square().sum(-1)
    starts = range(0, factor.shape[-1], BLOCK)
    bands = (factor[..., i : i + BLOCK, : i + BLOCK].tril(i - 1) for i in starts)
    return torch.cat([band.square().sum(-1) for band in bands], -1)


def _of_inverse_columns(
    measure: Callable[[Tensor], Tensor], factor: Tensor, solving: Solving
) -> Tensor:
    """A number for each column of L⁻¹, from panels that begin at the diagonal.

    Skipping the zeros above it saves two thirds.
    """

    def measured(tail: Tensor, count: int) -> Tensor:
        units = torch.eye(tail.shape[-1], count, dtype=tail.dtype, device=tail.device)
        return measure(solve_triangular(tail, units, solving))

    n = factor.shape[-1]
    if is_traced() or n <= NARROWEST:
        return measured(factor, n)
    if is_plain_eager([factor]) and factor.dim() == 2 and factor.dtype == torch.float64:
        return torch.cat([measure(_first_panel(factor[i:, i:])) for i in range(0, n, BLOCK)])
    width = max(NARROWEST, -(-n // PANELS))
    starts = range(0, n, width)
    return torch.cat([measured(factor[..., i:, i:], min(width, n - i)) for i in starts], -1)


def _first_panel(tail: Tensor) -> Tensor:
    """The inverse's first ``BLOCK`` columns, in place: ``solve_triangular`` would copy the tail."""
    panel = torch.eye(len(tail), min(BLOCK, len(tail)), dtype=tail.dtype, device=tail.device)
    for start in range(0, len(tail), BLOCK):
        rows, below = slice(start, start + BLOCK), slice(start + BLOCK, None)
        panel[rows] = _formula(False, tail[rows, rows], panel[rows])
        panel[below].addmm_(tail[below, rows], panel[rows], alpha=-1)
    return panel


def inner(a: Tensor, b: Tensor | None, solving: Solving) -> Tensor:
    """a bᵀ, or a aᵀ. Unlike ``torch.matmul``, it ignores autocast and the TF32 flags."""
    if b is not None and a.dim() > 2 and b.dim() > 2:  # else the operator shares the one matrix
        if axes := shared_axes(a, b):
            return by_folding(lambda rows: inner(rows, b, solving), a, axes)
        if shared_axes(b, a):
            return inner(b, a, solving).mT
    return apply(LINEAR, {"x": a} if b is None else {"x": a, "x2": b}, *solving[:2])[0]


def _formula(transposed: bool, triangle: Tensor, y: Tensor) -> Tensor:
    triangle = triangle.mT if transposed else triangle
    return torch.linalg.solve_triangular(triangle, y, upper=transposed)


def _solved(call: Call, y: Tensor, transposed: bool) -> Tensor:
    triangle = call["triangle"].mT if transposed else call["triangle"]
    return call.backend.solve_triangular(triangle, y, upper=transposed)


def _forward(transposed: bool, call: Call) -> None:
    for part in call.cut("T", call.size("n") * (call.size("n") + call.size("C"))):
        part.add("alpha", _solved(part, part["y"], transposed))


def _backward(transposed: bool, call: Call) -> None:
    for part in call.cut("T", 2 * call.size("n") * (call.size("n") + call.size("C"))):
        beta = _solved(part, part["alpha.grad"], not transposed)
        if "triangle" in part.needs:
            sides = (part["alpha"], beta) if transposed else (beta, part["alpha"])
            part.add("triangle", part.inner(*sides).tril_().neg_())
        part.add("y", beta)


_LOWER, _UPPER = [
    Operator(
        name,
        partial(_formula, transposed),
        (),
        partial(_forward, transposed),
        partial(_backward, transposed),
        outputs=("alpha",),
        saved=("alpha",),
    )
    for transposed, name in ((False, "solve_lower"), (True, "solve_upper"))
]

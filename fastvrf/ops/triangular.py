"""Differentiable solves with a Cholesky factor L."""

from functools import partial

import torch
from torch import Tensor

from fastvrf._torch_compat import only_vmap_is_active
from fastvrf.engine.autograd import apply, is_plain_eager
from fastvrf.engine.call import Call
from fastvrf.engine.interface import SMALL_TRIANGLE
from fastvrf.engine.mapping import on_matrices
from fastvrf.engine.operator import Operator
from fastvrf.engine.options import Options
from fastvrf.ops.folding import by_folding, shared_axes


def substitute(factor: Tensor, y: Tensor, mask: Tensor | None, options: Options) -> Tensor:
    """(L Lᵀ)⁻¹ y, in which masked rows are 0."""
    if mask is not None:
        y = y.where(mask[..., None], 0)
    half = solve_triangular(factor, y, options)
    return solve_triangular(factor, half, options, transposed=True)


def solve_triangular(
    factor: Tensor, y: Tensor, options: Options, transposed: bool = False
) -> Tensor:
    """L⁻¹ y, or L⁻ᵀ y, always at full precision."""
    if only_vmap_is_active():
        solve = partial(solve_triangular, options=options, transposed=transposed)
        return on_matrices(solve, factor, y)
    if factor.dim() == 2 and y.dim() > 2:  # else torch would copy the factor for each task
        columns = y.movedim(-2, 0)
        solved = solve_triangular(factor, columns.flatten(1), options, transposed)
        return solved.reshape(columns.shape).movedim(0, -2)
    if y.dim() > 2 and (axes := shared_axes(y, factor)):

        def solve_rows(rows: Tensor) -> Tensor:
            return solve_triangular(factor, rows.mT, options, transposed).mT

        return by_folding(solve_rows, y.mT, axes).mT
    if is_plain_eager((factor, y)) and y.is_cpu and factor.dim() == 2 and len(y) > SMALL_TRIANGLE:
        return _formula(transposed, factor, y)  # what every backend would run, with less Python
    operator = _UPPER if transposed else _LOWER
    return apply(operator, {"triangle": factor, "y": y}, Options(backend=options.backend))[0]


def _formula(transposed: bool, triangle: Tensor, y: Tensor) -> Tensor:
    triangle = triangle.mT if transposed else triangle
    return torch.linalg.solve_triangular(triangle, y, upper=transposed)


def _solve(call: Call, y: Tensor, transposed: bool) -> Tensor:
    """Solve with the call's triangle or its transpose, by the backend."""
    triangle = call["triangle"].mT if transposed else call["triangle"]
    return call.backend.solve_triangular(triangle, y, upper=transposed)


def _forward(transposed: bool, call: Call) -> None:
    n = call.size("n")
    for part in call.cut("T", n * (n + call.size("C"))):
        part.add("alpha", _solve(part, part["y"], transposed))


def _backward(transposed: bool, call: Call) -> None:
    """With β the gradient of y, that of L is the lower triangle of −β αᵀ, or of −α βᵀ."""
    n = call.size("n")
    for part in call.cut("T", 2 * n * (n + call.size("C"))):
        beta = _solve(part, part["alpha.grad"], not transposed)
        if "triangle" in part.needs:
            sides = (part["alpha"], beta) if transposed else (beta, part["alpha"])
            part.add("triangle", part.inner(*sides).tril_().neg_())
        part.add("y", beta)


def _operator(name: str, transposed: bool) -> Operator:
    """The operator that solves with L, or with Lᵀ."""
    return Operator(
        name=name,
        formula=partial(_formula, transposed),
        forward=partial(_forward, transposed),
        backward=partial(_backward, transposed),
        outputs=("alpha",),
        saved=("alpha",),
    )


_LOWER = _operator("solve_lower", transposed=False)
_UPPER = _operator("solve_upper", transposed=True)

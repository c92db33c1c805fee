"""A tile of phases x ωᵀ + bias, with which every fused kernel starts."""

from typing import NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import dot
from fastvrf._triton.halves import Halves, balance, halves, multiply, paired, term
from fastvrf._triton.matrix import (
    Matrix,
    adjacent,
    aligned,
    contiguous,
    coordinates,
    load,
    load_row,
    matrix,
    optional,
    stacked,
)


class Inputs(NamedTuple):
    """The tensors as they came. The bases ω = mean + std ⊙ draws exist only in registers."""

    x: Matrix  # [T, n, d], aligned
    draws: Matrix  # [T, D, d], aligned
    bias: Matrix  # [T, 1, D]
    mean: Matrix  # [T, 1, d], or left out if the draws are the bases
    std: Matrix  # the same

    @classmethod
    def of(
        cls, x: Tensor, draws: Tensor, bias: Tensor, mean: Tensor | None, std: Tensor | None
    ) -> Self:
        return cls(matrix(x), matrix(draws), *(optional(row(v), x) for v in (bias, mean, std)))


class SplitDraws(NamedTuple):
    """What all points share of ``SplitInputs``: for each task, or once for all."""

    halves: Halves
    balance: Tensor  # [T, 1, d]

    @classmethod
    def of(cls, draws: Tensor) -> Self:
        powers = balance(draws)
        return cls(halves(draws, powers[:, 1:]), powers[:, :1])


class SplitInputs(NamedTuple):
    """``Halves`` of x ⊙ std and of the draws, from which phases are the main loop and no more."""

    x: Matrix
    draws: Matrix
    bias: Matrix
    x_terms: Matrix
    draws_terms: Matrix
    balance: Matrix

    @classmethod
    def of(
        cls, x: Tensor, draws: SplitDraws, bias: Tensor, mean: Tensor | None, std: Tensor | None
    ) -> Self:
        pairs, terms, powers = (t.expand(len(x), -1, -1) for t in (*draws.halves, draws.balance))
        points = halves(x, powers, row(std), row(mean))
        tensors = points.pairs, pairs, adjacent(bias[:, None]), points.terms, terms, powers
        return cls(*map(matrix, tensors))


AnyInputs = Inputs | SplitInputs


def row(vector: Tensor | None) -> Tensor | None:
    return None if vector is None else adjacent(vector[:, None])


def sizes(inputs: AnyInputs) -> tuple[int, int, int]:
    """T, n and D."""
    return *inputs.x.start.shape[:2], inputs.draws.start.shape[1]


def can_stack(inputs: AnyInputs) -> bool:
    """Whether the points of several tasks may share a tile."""
    return (
        isinstance(inputs, SplitInputs) and inputs.draws.task_stride == inputs.bias.task_stride == 0
    )


@triton.jit
def place_in_stacks(
    stack: tl.tensor, tasks: tl.tensor, middle: tl.tensor, inner: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The first task of this program's stack, how many it has, and its other ``coordinates``.

    They have 32 bits, since the kernels that stack have no registers to spare.
    """
    index, second, third = coordinates(middle, inner)
    task = index.to(tl.int32) * stack
    return task, tl.minimum(tasks - task, stack), second.to(tl.int32), third.to(tl.int32)


@triton.jit
def phases(
    inputs: Inputs,
    task: tl.tensor,
    count: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    POINTS: tl.constexpr,
    BASES: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    BASES_FIRST: tl.constexpr,
) -> tl.tensor:
    """``[POINTS, BASES]`` or its transpose, for a stack of ``count`` tasks.

    Hopper's tensor cores want 64 rows but take any 8 columns, so few points go best second.
    """
    if inputs.x.start.dtype.element_ty == tl.float16:
        total = from_halves(inputs, task, count, point, base, POINTS, BASES, 2 * DEPTH, BASES_FIRST)
    else:
        total = from_floats(inputs, task, point, base, POINTS, BASES, DEPTH, PRECISION, BASES_FIRST)
    bias = load_row(contiguous(inputs.bias, task), base, BASES)
    return total + (bias[:, None] if BASES_FIRST else bias[None, :])


@triton.jit
def from_halves(
    inputs: SplitInputs,
    task: tl.tensor,
    count: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    POINTS: tl.constexpr,
    BASES: tl.constexpr,
    STEP: tl.constexpr,
    BASES_FIRST: tl.constexpr,
) -> tl.tensor:
    x, draws = stacked(paired(inputs.x, task), count), paired(inputs.draws, task)
    if BASES_FIRST:
        total = multiply(draws, x, base, point, 0, x.columns, BASES, POINTS, STEP)
    else:
        total = multiply(x, draws, point, base, 0, x.columns, POINTS, BASES, STEP)
    terms = stacked(contiguous(inputs.x_terms, task), count)
    factor, shift = term(terms, point, POINTS, 0), term(terms, point, POINTS, 1)
    of_draws = term(contiguous(inputs.draws_terms, task), base, BASES, 0)
    if BASES_FIRST:
        total = tl.fma(total * of_draws[:, None], factor[None, :], shift[None, :])
    else:
        total = tl.fma(total * of_draws[None, :], factor[:, None], shift[:, None])
    return total


@triton.jit
def from_floats(
    inputs: Inputs,
    task: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    POINTS: tl.constexpr,
    BASES: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    BASES_FIRST: tl.constexpr,
) -> tl.tensor:
    x, draws = aligned(inputs.x, task), aligned(inputs.draws, task)
    mean, std = contiguous(inputs.mean, task), contiguous(inputs.std, task)
    if BASES_FIRST:
        total = tl.zeros((BASES, POINTS), x.start.dtype.element_ty)
    else:
        total = tl.zeros((POINTS, BASES), x.start.dtype.element_ty)
    for k in range(0, x.columns, DEPTH):
        points = load(x, point, k, POINTS, DEPTH)
        spread = tl.where(std.columns > 0, load_row(std, k, DEPTH), 1.0)[None, :]
        centre = load_row(mean, k, DEPTH)[None, :]
        bases = tl.fma(spread, load(draws, base, k, BASES, DEPTH), centre)
        if BASES_FIRST:
            total += dot(bases, tl.trans(points), PRECISION)
        else:
            total += dot(points, tl.trans(bases), PRECISION)
    return total

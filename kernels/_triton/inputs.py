"""The points and the bases, in the forms in which they reach a kernel that makes phases."""

from typing import NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import dot
from fastvrf._triton.balance import balance
from fastvrf._triton.matrix import (
    Matrix,
    adjacent,
    aligned,
    contiguous,
    load,
    load_row,
    matrix,
    optional,
)
from fastvrf._triton.split import Halves, halves, row_or_ones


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


class RoundedInputs(NamedTuple):
    """``Inputs`` for "fast", with ``Halves`` of x ⊙ std. The main loop rounds only the draws."""

    x: Matrix
    draws: Matrix
    bias: Matrix
    mean: Matrix
    std: Matrix
    x_pairs: Matrix
    x_terms: Matrix

    @classmethod
    def of(
        cls, x: Tensor, draws: Tensor, bias: Tensor, mean: Tensor | None, std: Tensor | None
    ) -> Self:
        points = halves(x, std=row(std), mean=row(mean))
        return cls(*Inputs.of(x, draws, bias, mean, std), *map(matrix, points))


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


AnyInputs = Inputs | RoundedInputs | SplitInputs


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
def floats_step(
    inputs: Inputs,
    task: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    k: tl.tensor,
    POINTS: tl.constexpr,
    BASES: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    BASES_FIRST: tl.constexpr,
) -> tl.tensor:
    """A tile of x ωᵀ, or its transpose, over ``DEPTH`` terms from the k-th."""
    points = load(aligned(inputs.x, task), point, k, POINTS, DEPTH)
    spread = row_or_ones(inputs.std, task, k, DEPTH)
    mean = load_row(contiguous(inputs.mean, task), k, DEPTH)[None, :]
    bases = tl.fma(spread, load(aligned(inputs.draws, task), base, k, BASES, DEPTH), mean)
    if BASES_FIRST:
        total = dot(bases, tl.trans(points), PRECISION)
    else:
        total = dot(points, tl.trans(bases), PRECISION)
    return total

"""A tile of phases x ωᵀ + bias, with which every fused kernel starts."""

import triton
import triton.language as tl

from fastvrf._triton.halves import multiply, paired
from fastvrf._triton.inputs import Inputs, SplitInputs, floats_step
from fastvrf._triton.matrix import aligned, contiguous, coordinates, load_row, stacked
from fastvrf._triton.one_pass import floats_in_one_pass, pairs_in_one_pass
from fastvrf._triton.split import FACTOR, SHIFT, term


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
        total = from_halves(
            inputs, task, count, point, base, POINTS, BASES, 2 * DEPTH, PRECISION, BASES_FIRST
        )
    elif PRECISION == "fast":
        total = floats_in_one_pass(inputs, task, point, base, POINTS, BASES, 2 * DEPTH, BASES_FIRST)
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
    PRECISION: tl.constexpr,
    BASES_FIRST: tl.constexpr,
) -> tl.tensor:
    x, draws = stacked(paired(inputs.x, task), count), paired(inputs.draws, task)
    terms = stacked(contiguous(inputs.x_terms, task), count)
    draws_terms = contiguous(inputs.draws_terms, task)
    if PRECISION == "fast":
        if BASES_FIRST:
            total = pairs_in_one_pass(
                draws, x, draws_terms, terms, base, point, BASES, POINTS, STEP
            )
        else:
            total = pairs_in_one_pass(
                x, draws, terms, draws_terms, point, base, POINTS, BASES, STEP
            )
    elif BASES_FIRST:
        total = multiply(draws, x, base, point, 0, x.columns, BASES, POINTS, STEP, PRECISION)
    else:
        total = multiply(x, draws, point, base, 0, x.columns, POINTS, BASES, STEP, PRECISION)
    factor, shift = term(terms, point, POINTS, FACTOR), term(terms, point, POINTS, SHIFT)
    of_draws = term(draws_terms, base, BASES, FACTOR)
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
    x = aligned(inputs.x, task)
    if BASES_FIRST:
        total = tl.zeros((BASES, POINTS), x.start.dtype.element_ty)
    else:
        total = tl.zeros((POINTS, BASES), x.start.dtype.element_ty)
    for k in range(0, x.columns, DEPTH):
        total += floats_step(
            inputs, task, point, base, k, POINTS, BASES, DEPTH, PRECISION, BASES_FIRST
        )
    return total

"""Phases for the precision "fast": x ⊙ std and the draws are multiplied at 11 bits, in one pass.

A phase then errs by about 3e-4 of √Σ (x std draws)², which the product of the two rows' 4-norms
bounds. If its terms are rounded alike, as those of repeated values are, it errs by as much of the
phase itself. Where either is large, the phase is computed again in three passes. The choice and the
roundings depend on the point and the basis alone, so every kernel has the same features.

Each step is a chain of two products, since Triton lays a chain out over the warps in another way
than a single product, and the three passes must have the same layout as the one.
"""

import triton
import triton.language as tl

from fastvrf._triton.arithmetic import add_outside
from fastvrf._triton.halves import load_highs, multiply_step, paired
from fastvrf._triton.inputs import RoundedInputs, floats_step
from fastvrf._triton.matrix import View, aligned, contiguous, load
from fastvrf._triton.split import FACTOR, FOURTH_POWERS, SHIFT, term, with_factors

# One pass suffices while the product of the two rows' 4-norms, and the phase, are within these.
LARGEST_NORM_PRODUCT = tl.constexpr(8.0)
LARGEST_PHASE = tl.constexpr(16.0)
# No row's 4-norm counts as less than 2⁻¹⁰. So neither underflow nor float16's range, which the
# draws may have to fit with no factor, can spoil a phase that is not large.
FLOOR = tl.constexpr(2.0**-40)
# The terms in a step of the three passes: the same in every kernel, and few enough to need no more
# room than the one pass.
THREE_PASS_STEP = tl.constexpr(16)


@triton.jit
def too_large(size: tl.tensor, of_rows: tl.tensor, of_columns: tl.tensor) -> tl.tensor:
    """Whether a phase needs three passes, from its size and its operands' sums of fourth powers."""
    large_phase = size > LARGEST_PHASE
    large_norms = (of_rows + FLOOR) * (of_columns + FLOOR) > LARGEST_NORM_PRODUCT**4
    return large_phase | large_norms


@triton.jit
def pairs_in_one_pass(
    a: View,
    b: View,
    a_terms: View,
    b_terms: View,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """A tile of a bᵀ, with no factors. At 11 bits the tensor cores may keep the running sum."""
    HALF: tl.constexpr = STEP // 2
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, a.columns, STEP):
        for half in tl.static_range(2):
            first = k + half * HALF
            b_high = load_highs(b, column, first, COLUMNS, HALF)
            total = tl.dot(load_highs(a, row, first, ROWS, HALF), tl.trans(b_high), total)
    size = tl.abs(with_factors(total, a_terms, b_terms, row, column))
    of_rows = term(a_terms, row, ROWS, FOURTH_POWERS)
    of_columns = term(b_terms, column, COLUMNS, FOURTH_POWERS)
    if too_large(tl.max(size), tl.max(of_rows), tl.max(of_columns)):
        tl.debug_barrier()  # so that the factors are loaded again: to keep them would spill
        size = tl.abs(with_factors(total, a_terms, b_terms, row, column))
        large = too_large(size, of_rows[:, None], of_columns[None, :])
        total = tl.where(large, 0.0, total)
        for k in tl.range(0, a.columns, THREE_PASS_STEP, disable_licm=True):
            step = multiply_step(a, b, row, column, k, ROWS, COLUMNS, THREE_PASS_STEP, "full")
            total += tl.where(large, step, 0.0)
    return total


@triton.jit
def floats_in_one_pass(
    inputs: RoundedInputs,
    task: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    POINTS: tl.constexpr,
    BASES: tl.constexpr,
    STEP: tl.constexpr,
    BASES_FIRST: tl.constexpr,
) -> tl.tensor:
    """x ωᵀ for draws that are rounded as they are read. Those past float16's range are large."""
    x, draws = paired(inputs.x_pairs, task), aligned(inputs.draws, task)
    if BASES_FIRST:
        total = tl.zeros((BASES, POINTS), tl.float32)
    else:
        total = tl.zeros((POINTS, BASES), tl.float32)
    HALF: tl.constexpr = STEP // 2
    fourth_powers = tl.zeros((BASES, HALF), tl.float32)
    for k in tl.range(0, draws.columns, STEP, disable_licm=True):  # hoisted addresses would spill
        # A running sum would let the products overlap the next turn, and Triton 3.6 then
        # overwrites the registers that hold the bases.
        step = tl.zeros_like(total)
        for half in tl.static_range(2):
            points = load_highs(x, point, k + half * HALF, POINTS, HALF)
            bases = load(draws, base, k + half * HALF, BASES, HALF)
            fourth_powers = tl.fma(bases * bases, bases * bases, fourth_powers)
            if BASES_FIRST:
                step = tl.dot(bases.to(tl.float16), tl.trans(points), step)
            else:
                step = tl.dot(points, tl.trans(bases.to(tl.float16)), step)
        total = add_outside(total, step)
    terms = contiguous(inputs.x_terms, task)
    factor, shift = term(terms, point, POINTS, FACTOR), term(terms, point, POINTS, SHIFT)
    of_points, of_bases = term(terms, point, POINTS, FOURTH_POWERS), tl.sum(fourth_powers, 1)
    if BASES_FIRST:
        factor, shift, of_rows, of_columns = factor[None, :], shift[None, :], of_bases, of_points
    else:
        factor, shift, of_rows, of_columns = factor[:, None], shift[:, None], of_points, of_bases
    size = tl.abs(total * factor)
    total = tl.fma(total, factor, shift)
    if too_large(tl.max(size), tl.max(of_rows), tl.max(of_columns)):
        large = too_large(size, of_rows[:, None], of_columns[None, :])
        total = tl.where(large, 0.0, total)
        for k in tl.range(0, draws.columns, THREE_PASS_STEP, num_stages=1, disable_licm=True):
            step = floats_step(
                inputs, task, point, base, k, POINTS, BASES, THREE_PASS_STEP, "full", BASES_FIRST
            )
            total += tl.where(large, step, 0.0)
    return total

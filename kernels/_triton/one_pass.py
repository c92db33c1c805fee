"""Phases for the precision "fast": x ⊙ std and the draws are multiplied at 11 bits, in one pass.

A phase then errs by about 3e-4 of √Σ (x std draws)², which the product of the two rows' 4-norms
bounds. Where that passes ``LARGEST_PHASE``, the phase is computed again in three passes. The choice
and the roundings depend on the point and the basis alone, so every kernel has the same features.
"""

import triton
import triton.language as tl

from fastvrf._triton.halves import load_highs, multiply_step, paired
from fastvrf._triton.inputs import RoundedInputs, floats_step
from fastvrf._triton.matrix import View, aligned, contiguous, load
from fastvrf._triton.split import FACTOR, FOURTH_POWERS, SHIFT, term

LARGEST_PHASE = tl.constexpr(8.0)
# No row's 4-norm counts as less than 2⁻¹⁰. So neither underflow nor float16's range, which the
# draws may have to fit with no factor, can spoil a phase that is not large.
FLOOR = tl.constexpr(2.0**-40)
# The steps of the three passes: the same in every kernel, and short enough to need no more room.
PAIRS_STEP = tl.constexpr(32)
FLOATS_STEP = tl.constexpr(16)


@triton.jit
def too_large(of_rows: tl.tensor, of_columns: tl.tensor) -> tl.tensor:
    """Whether a phase needs three passes, from the sums of its operands' fourth powers."""
    return (of_rows + FLOOR) * (of_columns + FLOOR) > LARGEST_PHASE**4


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
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, a.columns, STEP):
        b_high = load_highs(b, column, k, COLUMNS, STEP)
        total = tl.dot(load_highs(a, row, k, ROWS, STEP), tl.trans(b_high), total)
    of_rows = term(a_terms, row, ROWS, FOURTH_POWERS)
    of_columns = term(b_terms, column, COLUMNS, FOURTH_POWERS)
    if too_large(tl.max(of_rows), tl.max(of_columns)):
        large = too_large(of_rows[:, None], of_columns[None, :])
        total = tl.where(large, 0.0, total)
        for k in tl.range(0, a.columns, PAIRS_STEP, disable_licm=True):
            step = multiply_step(a, b, row, column, k, ROWS, COLUMNS, PAIRS_STEP, "full")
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
    fourth_powers = tl.zeros((BASES, STEP), tl.float32)
    for k in range(0, draws.columns, STEP):
        points, bases = load_highs(x, point, k, POINTS, STEP), load(draws, base, k, BASES, STEP)
        fourth_powers = tl.fma(bases * bases, bases * bases, fourth_powers)
        if BASES_FIRST:
            total = tl.dot(bases.to(tl.float16), tl.trans(points), total)
        else:
            total = tl.dot(points, tl.trans(bases.to(tl.float16)), total)
    terms = contiguous(inputs.x_terms, task)
    factor, shift = term(terms, point, POINTS, FACTOR), term(terms, point, POINTS, SHIFT)
    of_points, of_bases = term(terms, point, POINTS, FOURTH_POWERS), tl.sum(fourth_powers, 1)
    if BASES_FIRST:
        total = tl.fma(total, factor[None, :], shift[None, :])
        large = too_large(of_bases[:, None], of_points[None, :])
    else:
        total = tl.fma(total, factor[:, None], shift[:, None])
        large = too_large(of_points[:, None], of_bases[None, :])
    if too_large(tl.max(of_points), tl.max(of_bases)):
        total = tl.where(large, 0.0, total)
        for k in tl.range(0, draws.columns, FLOATS_STEP, disable_licm=True):
            step = floats_step(
                inputs, task, point, base, k, POINTS, BASES, FLOATS_STEP, "full", BASES_FIRST
            )
            total += tl.where(large, step, 0.0)
    return total

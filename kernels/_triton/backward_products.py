"""The three products that the backward kernel takes of a tile ``[bases, points]``."""

import triton
import triton.language as tl

from fastvrf._triton.activations import dot_features
from fastvrf._triton.arithmetic import dot, high_half
from fastvrf._triton.halves import PEAK, dot_halves, halve_columns, load_halves, load_highs, paired
from fastvrf._triton.inputs import SplitInputs
from fastvrf._triton.matrix import View, add_to, aligned, contiguous, load, load_row, transposed
from fastvrf._triton.split import FACTOR, term

OUTPUTS = tl.constexpr(16)  # columns of left at a time: more do not fit in registers


@triton.jit
def rows_of(block: tl.tensor, n: tl.tensor, point: tl.tensor, POINTS: tl.constexpr) -> tl.tensor:
    """Which of a tile's points belong to this task of the stack."""
    within = point - block * n + tl.arange(0, POINTS)
    return (within >= 0) & (within < n)


@triton.jit
def add_projection(
    total: View,
    z: tl.tensor,
    scale: tl.tensor,
    left: View,
    own: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    started: tl.tensor,
    ACTIVATION: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Add zᵀ left over one task's points. Both are masked, so that no other task's NaN gets in."""
    z = tl.where(own[None, :], z, 0.0)
    # What is kept across the loop would spill: a ReLU's two float32 parts, or anything in "fast".
    CROWDED: tl.constexpr = ACTIVATION == "relu" or PRECISION == "fast"
    for c in tl.range(0, left.columns, OUTPUTS, num_stages=1, disable_licm=CROWDED):
        values = tl.where(own[:, None], load(left, point, c, z.shape[1], OUTPUTS), 0.0)
        add_to(total, base, c, dot_features(z, values, ACTIVATION, PRECISION) * scale, started)


@triton.jit
def add_incoming(
    total: tl.tensor,
    left: View,
    right: View,
    own: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Add z's gradient, right leftᵀ, at one task's points."""
    for c in tl.range(0, left.columns, OUTPUTS, num_stages=1, disable_licm=True):
        rows = load(right, base, c, total.shape[0], OUTPUTS)
        columns = tl.trans(load(left, point, c, total.shape[1], OUTPUTS))
        total += tl.where(own[None, :], dot(rows, columns, PRECISION), 0.0)
    return total


@triton.jit
def add_to_points(
    total: View,
    slopes: tl.tensor,
    inputs: SplitInputs,  # or Inputs
    task: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    started: tl.tensor,
    PRECISION: tl.constexpr,
) -> None:
    """Add drawsᵀ slopes, as many dimensions at a time as the tile has bases."""
    SIDE: tl.constexpr = slopes.shape[0]
    if inputs.x.start.dtype.element_ty == tl.float16:
        sizes = term(contiguous(inputs.draws_terms, task), base, SIDE, FACTOR) * 2**PEAK
        slopes *= sizes[:, None]
        high, low, factor = halve_columns(slopes)
        factor *= 1 / 2**PEAK
        pairs = paired(inputs.draws, task)
        for k in tl.range(0, total.columns, SIDE, num_stages=2, disable_licm=True):
            if PRECISION == "fast":
                part = tl.dot(tl.trans(load_highs(pairs, base, k, SIDE, SIDE)), high) * factor
            else:
                draws = load_halves(pairs, base, k, SIDE, SIDE)
                part = dot_halves(tl.trans(draws[0]), tl.trans(draws[1]), high, low) * factor
            balance = load_row(contiguous(inputs.balance, task), k, SIDE)
            add_to(total, point, k, tl.trans(part * balance[:, None]), started)
    else:
        columns = transposed(aligned(inputs.draws, task))
        for k in tl.range(0, total.columns, SIDE, num_stages=1, disable_licm=True):
            draws = load(columns, k, base, SIDE, SIDE)
            if PRECISION == "fast":
                part = tl.dot(high_half(draws), high_half(slopes), input_precision="tf32")
            else:
                part = dot(draws, slopes, PRECISION)
            add_to(total, point, k, tl.trans(part), started)

"""z weights for few outputs: product, activation and product, with z in registers only."""

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.activations import activate, by_basis, dot_features, ready, rows_for
from fastvrf._triton.inputs import AnyInputs, Inputs, can_stack, sizes
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    align,
    aligned,
    contiguous,
    is_stacked,
    load,
    matrix,
    stacked,
    store_block,
    transposed,
)
from fastvrf._triton.phases import phases, place_in_stacks
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.sums import share, sum_parts

OUTPUTS = 32  # more sums than this do not fit in registers beside the phases


@triton.jit(do_not_specialize=["tasks", "stack", "splits", "point_tiles", "steps"])
def predict_kernel(
    inputs: Inputs,
    weights: Matrix,  # [T, C, F] by basis
    parts: Matrix,  # [T · splits, n, C]
    scale: tl.float64,
    tasks: tl.int32,
    stack: tl.int32,
    splits: tl.int32,
    point_tiles: tl.int32,
    steps: tl.int32,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PER_BASIS: tl.constexpr,
) -> None:
    task, count, part, point_tile = place_in_stacks(stack, tasks, splits, point_tiles)
    rows = aligned(weights, task)
    point = point_tile.to(tl.int64) * ROWS
    total = tl.zeros((ROWS, OUTPUTS), parts.start.dtype.element_ty)
    first, last = share(part, steps, rows.columns, COLUMNS)
    for step in tl.range(first, last, disable_licm=True):  # hoisted addresses would spill
        base = tl.cast(step, rows.columns.dtype) * COLUMNS
        phase = phases(inputs, task, count, point, base, ROWS, COLUMNS, DEPTH, PRECISION, False)
        phase = ready(phase, ACTIVATION)
        for which in tl.static_range(PER_BASIS):
            w = transposed(stacked(rows_for(rows, ACTIVATION, which), count))  # tasks side by side
            z = activate(phase, ACTIVATION, which)
            total += dot_features(z, load(w, base, 0, COLUMNS, OUTPUTS), ACTIVATION, PRECISION)
    total *= tl.full((), scale, total.dtype)
    for block in tl.range(count, disable_licm=True):
        own = contiguous(parts, (task + block) * splits + part)
        store_block(own, point - block * own.rows, -block * own.columns, total)


def predict(plan: Plan, inputs: AnyInputs, scale: float, weights: Tensor) -> Tensor:
    """``[T, F, C]`` to ``[T, n, C]``, for C up to ``OUTPUTS``."""
    (tasks, n, count), outputs = sizes(inputs), weights.shape[2]
    rows = align(by_basis(weights.mT, plan.activation))
    most = OUTPUTS // outputs if can_stack(inputs) and is_stacked(rows) else 1
    stack = plan.stack("predict", tasks, n, count, most)
    tile = plan.tile("predict", stack * n)
    stacks, point_tiles = ceil_div(tasks, stack), ceil_div(stack * n, tile.rows)
    result_bytes = tasks * n * outputs * weights.itemsize
    splits, steps = plan.split(tile, stacks * point_tiles, count, tile.columns, result_bytes)
    parts = weights.new_empty(tasks * splits, n, outputs)
    matrices = inputs, matrix(rows), matrix(parts)
    arguments = *matrices, scale, tasks, stack, splits, point_tiles, steps, OUTPUTS
    launch(
        predict_kernel,
        stacks * splits * point_tiles,
        parts,
        *arguments,
        **plan.feature_options(tile),
    )
    return sum_parts(parts, tasks, outputs)

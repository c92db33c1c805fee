"""Features that are stored: z itself, or its bare cosines and sines as float16 pairs."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._triton.activations import activate, by_feature, ready, rows_for
from fastvrf._triton.halves import halve, paired, store_halves
from fastvrf._triton.inputs import AnyInputs, Inputs, can_stack, sizes
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    aligned,
    coordinates,
    empty_aligned,
    matrix,
    stacked,
    store,
    transposed,
)
from fastvrf._triton.phases import phases
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.split import empty_pairs, padded


@triton.jit(do_not_specialize=["stack", "base_tiles", "point_tiles"])
def features_kernel(
    inputs: Inputs,
    z: Matrix,  # [T, n, F] by basis, or pairs
    scale: tl.float64,
    stack: tl.int32,  # one task, or all
    base_tiles: tl.int32,
    point_tiles: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PER_BASIS: tl.constexpr,
) -> None:
    task, base_tile, point_tile = coordinates(base_tiles, point_tiles)
    point, base = point_tile * ROWS, base_tile * COLUMNS
    phase = phases(inputs, task, stack, point, base, ROWS, COLUMNS, DEPTH, PRECISION, True)
    phase = ready(phase, ACTIVATION)
    for which in tl.static_range(PER_BASIS):
        value = activate(phase, ACTIVATION, which)
        if z.start.dtype.element_ty == tl.float16:  # the padding will be summed over
            real = base + tl.arange(0, COLUMNS)[:, None] < inputs.draws.rows >> 4
            rows = stacked(rows_for(paired(z, task), ACTIVATION, which), stack)
            high, low = halve(tl.trans(tl.where(real, value, 0.0)))
            store_halves(rows, point, base, high, None if PRECISION == "fast" else low)
        else:
            if PRECISION == "fast":  # as every other kernel has them
                value = value.to(tl.float16).to(tl.float32)
            rows = stacked(rows_for(aligned(z, task), ACTIVATION, which), stack)
            store(transposed(rows), base, point, value * tl.full((), scale, value.dtype))


def features(plan: Plan, inputs: AnyInputs, scale: float) -> Tensor:
    """``[T, n, F]``."""
    tasks, n, count = sizes(inputs)
    z = empty_aligned(inputs.bias.start, tasks, n * features_per_basis(plan.activation), count)
    return by_feature(_fill(plan, inputs, z, scale)[..., :count], plan.activation)


def cosine_pairs(plan: Plan, inputs: AnyInputs) -> Tensor:
    """As ``Halves.pairs``, with no factors. Any sines follow the padding of the cosines.

    With "fast" the low halves are left unwritten.
    """
    tasks, n, count = sizes(inputs)
    z = empty_pairs(inputs.bias.start, tasks, n * features_per_basis(plan.activation), count)
    return by_feature(_fill(plan, inputs, z, 1.0), plan.activation)


def like_pairs(plan: Plan, rows: Tensor) -> Tensor:
    """``[T, R, F]`` with each feature where ``cosine_pairs`` has it."""
    count = rows.shape[2] // 2
    if plan.activation != "sincos" or count == padded(count):
        return rows
    return torch.nn.functional.pad(rows.unflatten(2, (2, -1)), (0, padded(count) - count)).flatten(
        2
    )


def _fill(plan: Plan, inputs: AnyInputs, z: Tensor, scale: float) -> Tensor:
    tasks, n, count = sizes(inputs)
    stack = tasks if can_stack(inputs) else 1
    tile = plan.tile("features", stack * n)
    width = z.shape[2] // 2 if z.dtype == torch.float16 else count
    tiles = ceil_div(width, tile.columns), ceil_div(stack * n, tile.rows)
    programs, arguments = tasks // stack * tiles[0] * tiles[1], (matrix(z), scale, stack, *tiles)
    launch(features_kernel, programs, z, inputs, *arguments, **plan.feature_options(tile))
    return z

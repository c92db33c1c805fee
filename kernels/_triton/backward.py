"""The backward pass of z, fused: a tile's features and slopes stay on chip and are added to totals.

The slopes are the gradient of the phases, given that z's is left rightᵀ. A program owns a
range of bases and one of points, and so one part of each sum. Tiles are ``[bases, points]``.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._triton.activations import activate, by_basis, by_feature, pull_back, ready, rows_for
from fastvrf._triton.backward_products import add_incoming, add_projection, add_to_points, rows_of
from fastvrf._triton.inputs import AnyInputs, Inputs, SplitInputs, can_stack, sizes
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    add_to,
    adjacent,
    align,
    aligned,
    contiguous,
    empty_aligned,
    is_stacked,
    load,
    optional,
    stacked,
    store,
    transposed,
)
from fastvrf._triton.phases import phases, place_in_stacks
from fastvrf._triton.plan import LONGEST_SUM, Plan, ceil_div, work
from fastvrf._triton.sums import share, sum_parts
from fastvrf._triton.tiles import Tile

HIGHEST_STACK = 8  # each further task in a tile costs it two more narrow products


class Totals(NamedTuple):
    """What a sweep gives: tensors, or None if unwanted. A kernel has matrices of their parts."""

    x: Any  # [T, n, d]: slopes · draws
    sums: Any  # [T, parts, n]: the slopes, summed over each part of D
    right: Any  # [T, C, F]: leftᵀ z; its parts are by basis
    slopes: Any  # [T, n, D]


@triton.jit(
    do_not_specialize=["tasks", "stack", "base_parts", "base_steps", "point_parts", "point_steps"]
)
def backward_kernel(
    inputs: Inputs,
    left: Matrix,  # [T, n, R]; left out for the identity
    right: Matrix,  # [T, R, F] by basis; left out if no slopes are needed
    totals: Totals,
    scale: tl.float64,
    tasks: tl.int32,
    stack: tl.int32,
    base_parts: tl.int32,
    base_steps: tl.int32,
    point_parts: tl.int32,  # 1 if tasks are stacked
    point_steps: tl.int32,
    GENERAL: tl.constexpr,  # else there is a left, and no slopes are kept
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PER_BASIS: tl.constexpr,
) -> None:
    # Sines with cosines do not change when all points move. The slopes' sum over the points must
    # then cancel, or its rounding would be multiplied by their distance from the origin.
    OF_SLOPES: tl.constexpr = "full" if PRECISION == "fast" and PER_BASIS == 2 else PRECISION
    task, count, base_part, point_part = place_in_stacks(stack, tasks, base_parts, point_parts)
    n, bases = inputs.x.rows >> 4, inputs.draws.rows >> 4
    first_base, last_base = share(base_part, base_steps, bases, COLUMNS)
    first_point, last_point = share(point_part, point_steps, n * count, ROWS)
    height = last_base - first_base  # bases go fastest, so that x's total stays in the cache
    for step in tl.range((last_point - first_point) * height, disable_licm=True):
        base = tl.cast(first_base + step % height, bases.dtype) * COLUMNS
        point = tl.cast(first_point + step // height, n.dtype) * ROWS
        phase = phases(inputs, task, count, point, base, ROWS, COLUMNS, DEPTH, PRECISION, True)
        phase = ready(phase, ACTIVATION)
        factor, u = tl.full((), scale, phase.dtype), stacked(contiguous(left, task), count)
        first, last = point // n, tl.minimum(tl.cdiv(point + ROWS, n), count)  # the tile's tasks
        if totals.right.rows > 0:
            for block in tl.range(first, last, disable_licm=True):
                rows = aligned(totals.right, (task + block) * point_parts + point_part)
                own = rows_of(block, n, point, ROWS)
                begun = (step >= height) & (block * n < point)
                for which in tl.static_range(PER_BASIS):
                    to = transposed(rows_for(rows, ACTIVATION, which))
                    z = activate(phase, ACTIVATION, which)
                    add_projection(to, z, factor, u, own, point, base, begun, ACTIVATION, PRECISION)
        if right.rows > 0:
            slopes = tl.zeros(phase.shape, phase.dtype)
            for which in tl.static_range(PER_BASIS):
                grad = tl.zeros(phase.shape, phase.dtype)
                for block in tl.range(first, last, disable_licm=True):
                    v = transposed(rows_for(aligned(right, task + block), ACTIVATION, which))
                    grad = add_incoming(
                        grad, u, v, rows_of(block, n, point, ROWS), point, base, OF_SLOPES
                    )
                if GENERAL and left.columns == 0:
                    given = transposed(rows_for(aligned(right, task), ACTIVATION, which))
                    grad = load(given, base, point, COLUMNS, ROWS)
                term = pull_back(grad, phase, ACTIVATION, which, PRECISION) * factor
                slopes = slopes + term if which else term
            if GENERAL and totals.slopes.rows > 0:
                store(transposed(stacked(aligned(totals.slopes, task), count)), base, point, slopes)
            if totals.x.rows > 0:
                part, begun = base_part * tasks + task, step % height > 0
                sums = transposed(stacked(contiguous(totals.sums, part), count))
                add_to(sums, 0, point, tl.sum(slopes, 0)[None, :], begun)
                of_x = stacked(aligned(totals.x, part), count)
                add_to_points(of_x, slopes, inputs, task, point, base, begun, OF_SLOPES)
        tl.debug_barrier()


def backward(
    plan: Plan,
    inputs: AnyInputs,
    scale: float,
    left: Tensor | None,
    right: Tensor | None,
    width: int = 0,
    project: bool = False,
    keep_slopes: bool = False,
) -> Totals:
    """One sweep over z. It gives ``x`` and ``sums`` if it is told the points' ``width``."""
    (tasks, n, count), like = sizes(inputs), inputs.bias.start
    left = None if left is None else adjacent(left)
    outputs = (
        left.shape[2] * features_per_basis(plan.activation) if project and left is not None else 0
    )
    stackable = can_stack(inputs) and left is not None and is_stacked(left)
    highest = plan.highest_stack(tasks, count, min(HIGHEST_STACK, LONGEST_SUM // n) * stackable)
    # A large tile leaves no registers for these, nor for splitting the draws.
    general = left is None or keep_slopes or not isinstance(inputs, SplitInputs)
    part_bytes = [tasks * numbers * like.itemsize for numbers in (n * width, outputs * count)]
    grids = (_grid(plan, inputs, k, general, *part_bytes) for k in range(1, highest + 1))
    stack, tile, programs, by_bases, by_points = min(grids, key=lambda grid: grid.cost(plan))
    parts = Totals(
        empty_aligned(like, by_bases[0] * tasks, n, width) if width else None,
        like.new_empty(by_bases[0] * tasks, n, 1) if width else None,
        empty_aligned(like, tasks * by_points[0], outputs, count) if outputs else None,
        empty_aligned(like, tasks, n, count) if keep_slopes else None,
    )
    rows = None if right is None else align(by_basis(right.mT, plan.activation))
    operands = optional(left, like), optional(rows, like)
    totals = Totals(*(optional(part, like) for part in parts))
    arguments = inputs, *operands, totals, scale, tasks, stack, *by_bases, *by_points, general
    launch(backward_kernel, programs, like, *arguments, **plan.feature_options(tile))
    x, sums, projected, slopes = parts
    if x is not None and sums is not None:
        x = sum_parts(x.view(by_bases[0], tasks * n, -1), 1, width).view(tasks, n, width)
        sums = sums.view(-1, tasks, n).transpose(0, 1)
    if projected is not None:
        projected = by_feature(sum_parts(projected, tasks, count), plan.activation)
    return Totals(x, sums, projected, None if slopes is None else slopes[..., :count])


def can_fuse(plan: Plan, inputs: AnyInputs, width: int, left: Tensor) -> bool:
    """Whether one sweep can give both sums with parts enough to fill the card.

    Each part of the bases stores a gradient of x, and each part of the points one of right.
    """
    tasks, n, count = sizes(inputs)
    count *= features_per_basis(plan.activation)
    room = plan.scratch // (tasks * left.itemsize)
    parts = max(room // max(n * width, 1), 1) * max(room // (left.shape[2] * count), 1)
    return tasks * parts >= plan.processors


class _Grid(NamedTuple):
    stack: int
    tile: Tile
    programs: int
    by_bases: tuple[int, int]  # parts, and steps in each
    by_points: tuple[int, int]

    def cost(self, plan: Plan) -> int:
        waves = ceil_div(self.programs, self.tile.waves * plan.processors) * self.tile.waves
        points = self.by_points[1] * self.tile.rows
        return waves * work(self.tile, points) * self.by_bases[1] * self.tile.columns


def _grid(
    plan: Plan, inputs: AnyInputs, stack: int, general: bool, x_bytes: int, right_bytes: int
) -> _Grid:
    """The cut that stores less comes first. A stack's points are never cut."""
    tasks, n, count = sizes(inputs)
    tile = plan.tiles["backward/small"] if general else plan.tile("backward", stack * n)
    stacks = ceil_div(tasks, stack)
    if stack > 1:
        bases = plan.split(tile, stacks, count, tile.columns, x_bytes)
        points = 1, ceil_div(stack * n, tile.rows)
    elif x_bytes <= right_bytes:
        bases = plan.split(tile, tasks, count, tile.columns, x_bytes)
        points = plan.split(tile, tasks * bases[0], n, tile.rows, right_bytes)
    else:
        points = plan.split(tile, tasks, n, tile.rows, right_bytes)
        bases = plan.split(tile, tasks * points[0], count, tile.columns, x_bytes)
    return _Grid(stack, tile, stacks * bases[0] * points[0], bases, points)

"""z zᵀ while the points fit one tile, so that each feature is computed once and stays on chip."""

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.activations import activate, ready
from fastvrf._triton.arithmetic import add_outside, dot
from fastvrf._triton.halves import dot_halves, halve
from fastvrf._triton.inputs import AnyInputs, Inputs, can_stack, sizes
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import Matrix, contiguous, matrix, store_block
from fastvrf._triton.phases import phases, place_in_stacks
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.sums import share, sum_parts


@triton.jit(do_not_specialize=["tasks", "stack", "splits", "steps"])
def gram_kernel(
    inputs: Inputs,
    parts: Matrix,  # [T · splits, n, n]
    squared_scale: tl.float64,
    tasks: tl.int32,
    stack: tl.int32,
    splits: tl.int32,
    steps: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PER_BASIS: tl.constexpr,
) -> None:
    task, count, _, part = place_in_stacks(stack, tasks, 1, splits)
    bases = inputs.draws.rows >> 4
    total = tl.zeros((ROWS, ROWS), parts.start.dtype.element_ty)
    BASES_FIRST: tl.constexpr = ROWS < 64  # else z is in place for the second product as it is
    first, last = share(part, steps, bases, COLUMNS)
    for step in tl.range(first, last, disable_licm=True):  # hoisted addresses would spill
        base = tl.cast(step, bases.dtype) * COLUMNS
        phase = phases(inputs, task, count, 0, base, ROWS, COLUMNS, DEPTH, PRECISION, BASES_FIRST)
        phase = ready(phase, ACTIVATION)
        if BASES_FIRST:
            phase = tl.trans(phase)
        for which in tl.static_range(PER_BASIS):
            z = activate(phase, ACTIVATION, which)
            z = tl.where(tl.arange(0, COLUMNS)[None, :] < bases - base, z, 0.0)
            if PRECISION == "ieee" or ACTIVATION == "relu":  # which float16 would not hold
                total += dot(z, tl.trans(z), PRECISION)
            elif PRECISION == "fast":
                high = z.to(tl.float16)
                total = add_outside(total, tl.dot(high, tl.trans(high)))
            else:
                high, low = halve(z)
                total += dot_halves(high, low, tl.trans(high), tl.trans(low))
    total *= tl.full((), squared_scale, total.dtype)
    for block in tl.range(count, disable_licm=True):  # the grams lie along the diagonal
        own = contiguous(parts, (task + block) * splits + part)
        store_block(own, -block * own.rows, -block * own.rows, total)


def fits_one_tile(plan: Plan, n: int) -> bool:
    return n <= plan.tiles["gram/large"].rows


def gram(plan: Plan, inputs: AnyInputs, scale: float) -> Tensor:
    """z zᵀ, exactly symmetric."""
    (tasks, n, count), like = sizes(inputs), inputs.bias.start
    small, large = plan.tiles["gram/small"], plan.tiles["gram/large"]
    stack = plan.highest_stack(tasks, count, large.rows // n if can_stack(inputs) else 1)
    tile, stacks = small if stack * n <= small.rows else large, ceil_div(tasks, stack)
    splits, steps = plan.split(tile, stacks, count, tile.columns, tasks * n * n * like.itemsize)
    parts = like.new_empty(tasks * splits, n, n)
    arguments = inputs, matrix(parts), scale * scale, tasks, stack, splits, steps
    launch(gram_kernel, stacks * splits, parts, *arguments, **plan.feature_options(tile))
    return sum_parts(parts, tasks, n, symmetric=True)

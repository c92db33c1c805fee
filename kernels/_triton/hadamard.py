"""Features of ``HadamardDraws``: a block's three transforms and its features stay in registers.

Tiles are ``[points, p]``. The transform is additions alone, so both precisions share the kernels.
"""

from typing import Any, NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._bases import ROUNDS, HadamardDraws, block_size
from fastvrf._triton.activations import activate, by_basis, by_feature, pull_back, ready, rows_for
from fastvrf._triton.inputs import row
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
    adjacent,
    contiguous,
    coordinates,
    empty_aligned,
    load,
    load_row,
    matrix,
    optional,
    store,
)
from fastvrf._triton.plan import Plan, activation_options, ceil_div
from fastvrf._triton.sums import share, sum_parts

PER_WARP = 512  # numbers of a tile: 16 in each thread, and more only in the widest block
WARPS_TO_FILL = 32  # a multiprocessor
MOST_BLOCKS = 128  # in one program's running sum


class HadamardInputs(NamedTuple):
    x: Matrix  # [T, n, d]
    signs: Matrix  # [1, 3, D rounded up to p]
    lengths: Matrix  # [1, 1, D]
    bias: Matrix  # [T, 1, D]
    mean: Matrix  # [T, 1, d], or left out if the draws are the bases
    std: Matrix  # the same

    @classmethod
    def of(
        cls, x: Tensor, draws: HadamardDraws, bias: Tensor, mean: Tensor | None, std: Tensor | None
    ) -> Self:
        vectors = (optional(row(v), x) for v in (draws.lengths[None], bias, mean, std))
        return cls(matrix(adjacent(x)), matrix(adjacent(draws.signs[None])), *vectors)


@triton.jit
def stage(values: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    """a + b and a − b, for each two numbers that lie ``SPAN`` apart.

    A number's partner is the sum of both, less itself: exact on their bits, and one shuffle.
    """
    pairs = tl.reshape(values, (values.numel // (2 * SPAN), 2, SPAN))
    bits = pairs.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)
    partners = (tl.sum(bits, 1, keep_dims=True) - bits).to(values.dtype, bitcast=True)
    signs = (1 - 2 * tl.arange(0, 2)[None, :, None]).to(values.dtype)
    return tl.reshape(tl.fma(pairs, signs, partners), values.shape)


@triton.jit
def hadamard(values: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Each row times √p H, where p = 2 ** BITS."""
    for bit in tl.static_range(BITS):
        values = stage(values, 1 << bit)
    return values


@triton.jit
def diagonal(
    inputs: HadamardInputs, which: tl.tensor, base: tl.tensor, BITS: tl.constexpr
) -> tl.tensor:
    return load(contiguous(inputs.signs, base * 0), which, base, 1, 1 << BITS)


@triton.jit
def vector(view: View, column: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return load_row(view, column, 1 << BITS)[None, :]


@triton.jit
def block_phases(
    inputs: HadamardInputs,
    task: tl.tensor,
    point: tl.tensor,
    base: tl.tensor,
    ROWS: tl.constexpr,
    BITS: tl.constexpr,
    NORM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """A tile's phases, and the lengths times ``NORM``."""
    values = load(contiguous(inputs.x, task), point, 0, ROWS, 1 << BITS)
    mean, std = contiguous(inputs.mean, task), contiguous(inputs.std, task)
    shift = tl.zeros((ROWS, 1), values.dtype)
    if std.columns > 0:
        shift = tl.sum(values * vector(mean, 0, BITS), 1, keep_dims=True)
        values *= vector(std, 0, BITS)
    for which in range(3):
        values = hadamard(values * diagonal(inputs, which, base, BITS), BITS)
    lengths = vector(contiguous(inputs.lengths, task * 0), base, BITS)
    lengths *= tl.full((), NORM, values.dtype)
    bias = vector(contiguous(inputs.bias, task), base, BITS)
    return tl.fma(values, lengths, shift) + bias, lengths


@triton.jit(do_not_specialize=["blocks", "point_tiles"])
def hadamard_features_kernel(
    inputs: HadamardInputs,
    z: Matrix,  # [T, n, F] by basis
    scale: tl.float64,
    blocks: tl.int32,
    point_tiles: tl.int32,
    ROWS: tl.constexpr,
    BITS: tl.constexpr,
    NORM: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PER_BASIS: tl.constexpr,
) -> None:
    task, block, point_tile = coordinates(blocks, point_tiles)
    point, base = point_tile * ROWS, block << BITS
    phase, _ = block_phases(inputs, task, point, base, ROWS, BITS, NORM)
    phase = ready(phase, ACTIVATION)
    for which in tl.static_range(PER_BASIS):
        value = activate(phase, ACTIVATION, which) * tl.full((), scale, phase.dtype)
        store(rows_for(contiguous(z, task), ACTIVATION, which), point, base, value)


@triton.jit(do_not_specialize=["parts", "steps", "point_tiles"])
def hadamard_backward_kernel(
    inputs: HadamardInputs,
    grad: Matrix,  # [T, n, F] by basis: that of z
    of_x: Matrix,  # [T · parts, n, d]: slopes · draws; left out, with the sums, if unwanted
    sums: Matrix,  # [T · parts, n, 1]: the slopes, summed over each part of D
    kept: Matrix,  # [T, n, D]: the slopes; left out if unwanted
    scale: tl.float64,
    parts: tl.int32,
    steps: tl.int32,
    point_tiles: tl.int32,
    ROWS: tl.constexpr,
    BITS: tl.constexpr,
    NORM: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PER_BASIS: tl.constexpr,
) -> None:
    task, part, point_tile = coordinates(parts, point_tiles)
    point, incoming = point_tile * ROWS, contiguous(grad, task)
    total = tl.zeros((ROWS, 1 << BITS), grad.start.dtype.element_ty)
    shift = tl.zeros((ROWS, 1), total.dtype)
    first, last = share(part, steps, incoming.columns, 1 << BITS)
    for block in tl.range(first, last, disable_licm=True):
        base = tl.cast(block, tl.int64) << BITS
        phase, lengths = block_phases(inputs, task, point, base, ROWS, BITS, NORM)
        phase = ready(phase, ACTIVATION)
        slopes = tl.zeros(phase.shape, phase.dtype)
        for which in tl.static_range(PER_BASIS):
            given = load(rows_for(incoming, ACTIVATION, which), point, base, ROWS, 1 << BITS)
            slopes += pull_back(given, phase, ACTIVATION, which, "full")
        slopes *= tl.full((), scale, phase.dtype)
        if kept.rows > 0:
            store(contiguous(kept, task), point, base, slopes)
        if of_x.rows > 0:
            shift += tl.sum(slopes, 1, keep_dims=True)
            slopes *= lengths
            for turn in range(3):
                slopes = hadamard(slopes, BITS) * diagonal(inputs, 2 - turn, base, BITS)
            total += slopes
    store(contiguous(of_x, task * parts + part), point, 0, total)
    store(contiguous(sums, task * parts + part), point, 0, shift)


def hadamard_features(inputs: HadamardInputs, activation: str, scale: float) -> Tensor:
    """``[T, n, F]``."""
    x, count = inputs.x.start, inputs.lengths.start.shape[2]
    (tasks, n, d), options = x.shape, _options(x.shape[2], activation)
    z = empty_aligned(x, tasks, n * features_per_basis(activation), count)[..., :count]
    tiles = ceil_div(count, block_size(d)), ceil_div(n, options["ROWS"])
    programs = tasks * tiles[0] * tiles[1]
    launch(hadamard_features_kernel, programs, z, inputs, matrix(z), scale, *tiles, **options)
    return by_feature(z, activation)


def hadamard_backward(
    plan: Plan,
    inputs: HadamardInputs,
    activation: str,
    scale: float,
    grad: Tensor,
    points: bool,
    keep_slopes: bool,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The ``x``, ``sums`` and ``slopes`` of ``backward.Totals``, from the gradient of z."""
    x, count, grad = inputs.x.start, inputs.lengths.start.shape[2], by_basis(grad, activation)
    (tasks, n, d), options = x.shape, _options(x.shape[2], activation)
    blocks, point_tiles = ceil_div(count, block_size(d)), ceil_div(n, options["ROWS"])
    to_fill = ceil_div(WARPS_TO_FILL * plan.processors, tasks * point_tiles * options["num_warps"])
    steps = min(ceil_div(blocks, to_fill), MOST_BLOCKS)
    parts = ceil_div(blocks, steps)
    of_x, sums = (x.new_empty(tasks * parts, n, width) if points else None for width in (d, 1))
    slopes = x.new_empty(tasks, n, count) if keep_slopes else None
    totals = (optional(total, x) for total in (of_x, sums, slopes))
    arguments = inputs, matrix(adjacent(grad)), *totals, scale, parts, steps, point_tiles
    launch(hadamard_backward_kernel, tasks * parts * point_tiles, x, *arguments, **options)
    if of_x is None or sums is None:
        return None, None, slopes
    return sum_parts(of_x, tasks, d), sums.view(tasks, parts, n), slopes


def _options(width: int, activation: str) -> dict[str, Any]:
    """A point stays within one warp if it fits, so that no stage goes through shared memory."""
    size = block_size(width)
    return activation_options(activation) | {
        "ROWS": max(PER_WARP // size, 1),
        "BITS": size.bit_length() - 1,
        "NORM": size ** (-ROUNDS / 2),
        "num_warps": min(max(size // PER_WARP, 1), 8),
        "maxnreg": 255,  # as in Tile.options
        "sanitize_overflow": False,  # a stage's sums of bits wrap around
    }

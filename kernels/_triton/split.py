"""The pass that turns a float32 matrix into float16 pairs, and sums what each row needs later."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import without_turns
from fastvrf._triton.halves import PEAK, RUN, halve, paired, powers, store_halves
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
    aligned,
    contiguous,
    coordinates,
    load,
    load_row,
    optional,
    store,
    transposed,
)
from fastvrf._triton.plan import ceil_div

LONG_ROWS = 2048  # from this width on, a program splits few rows in long steps

# The columns of ``Halves.terms``, for a row v = (x − center) ⊙ std.
FACTOR = tl.constexpr(0)  # by which its pairs are multiplied
SHIFT = tl.constexpr(1)  # (x − center) · mean; with a center, up to whole turns
SQUARES = tl.constexpr(2)  # Σ v²
FOURTH_POWERS = tl.constexpr(3)  # Σ v⁴


class Halves(NamedTuple):
    """A matrix ``[T, n, d]`` as factor · (high + low), in tensors that are ``is_stacked``."""

    pairs: Tensor  # [T, n, 2 · d or more], float16, padded with zeros to whole runs
    terms: Tensor  # [T, n, 4]


@triton.jit
def term(terms: View, row: tl.tensor, ROWS: tl.constexpr, WHICH: tl.constexpr) -> tl.tensor:
    """One column of ``Halves.terms``."""
    return load_row(View(terms.start + WHICH, 0, terms.row_stride, 1, terms.rows), row, ROWS)


@triton.jit
def with_factors(
    tile: tl.tensor, of_rows: View, of_columns: View, row: tl.tensor, column: tl.tensor
) -> tl.tensor:
    """A tile of the product of two matrices' pairs, times the factors in their ``terms``."""
    tile *= term(of_rows, row, tile.shape[0], FACTOR)[:, None]
    return tile * term(of_columns, column, tile.shape[1], FACTOR)[None, :]


@triton.jit
def row_or_ones(m: Matrix, task: tl.tensor, column: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.where(m.columns > 0, load_row(contiguous(m, task), column, COLUMNS), 1.0)[None, :]


@triton.jit
def phase_within_a_turn(
    x: View, center: View, mean: View, row: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    """(x − center) · mean less whole turns, in float64 so that no difference loses digits."""
    terms = tl.zeros((ROWS, COLUMNS), tl.float64)
    for k in range(0, x.columns, COLUMNS):
        middle = load_row(center, k, COLUMNS).to(tl.float64)[None, :]
        lag = load(x, row, k, ROWS, COLUMNS).to(tl.float64) - middle
        terms = tl.fma(lag, load_row(mean, k, COLUMNS).to(tl.float64)[None, :], terms)
    return without_turns(tl.sum(terms, 1)).to(tl.float32)


@triton.jit(do_not_specialize=["row_tiles"])
def halves_kernel(
    source: Matrix,  # [T, n, d], aligned
    center: Matrix,  # [T, 1, d], optional like the next three
    balance: Matrix,
    std: Matrix,
    mean: Matrix,
    pairs: Matrix,
    terms: Matrix,
    row_tiles: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    task, _, row_tile = coordinates(1, row_tiles)
    x, row, middle = aligned(source, task), row_tile * ROWS, contiguous(center, task)
    peaks = tl.zeros((ROWS, COLUMNS), tl.float32)
    shifts, squares, fourth_powers = peaks, peaks, peaks
    for k in range(0, x.columns, COLUMNS):
        tile = load(x, row, k, ROWS, COLUMNS) - load_row(middle, k, COLUMNS)[None, :]
        shifts = tl.fma(tile, load_row(contiguous(mean, task), k, COLUMNS)[None, :], shifts)
        tile *= row_or_ones(std, task, k, COLUMNS)
        peaks = tl.maximum(peaks, tl.abs(tile * row_or_ones(balance, task, k, COLUMNS)))
        squares = tl.fma(tile, tile, squares)
        fourth_powers = tl.fma(tile * tile, tile * tile, fourth_powers)
    factor, inverse = powers(tl.max(peaks, 1), PEAK)
    sums = transposed(contiguous(terms, task))
    store(sums, FACTOR, row, factor[None, :])
    shift = tl.sum(shifts, 1)
    if (center.columns > 0) & (mean.columns > 0):
        shift = phase_within_a_turn(x, middle, contiguous(mean, task), row, ROWS, COLUMNS)
    store(sums, SHIFT, row, shift[None, :])
    store(sums, SQUARES, row, tl.sum(squares, 1)[None, :])
    store(sums, FOURTH_POWERS, row, tl.sum(fourth_powers, 1)[None, :])
    target = paired(pairs, task)
    for k in range(0, target.columns, COLUMNS):
        tile = load(x, row, k, ROWS, COLUMNS) - load_row(middle, k, COLUMNS)[None, :]
        tile *= row_or_ones(std, task, k, COLUMNS)
        tile = tile * row_or_ones(balance, task, k, COLUMNS) * inverse[:, None]
        high, low = halve(tile)
        store_halves(target, row, k, high, low)


def padded(d: int) -> int:
    """The pairs that hold a row of d numbers."""
    return RUN.value * ceil_div(d, RUN.value)


def empty_pairs(like: Tensor, tasks: int, n: int, d: int) -> Tensor:
    return like.new_empty(tasks, n, 2 * padded(d), dtype=torch.float16)


def halves(
    x: Tensor,
    balance: Tensor | None = None,
    std: Tensor | None = None,
    mean: Tensor | None = None,
    center: Tensor | None = None,
) -> Halves:
    """(x − center) ⊙ std ⊙ balance, for x that is aligned and rows ``[T, 1, d]``."""
    tasks, n, d = x.shape
    result = Halves(empty_pairs(x, tasks, n, d), x.new_empty(tasks, n, 4))
    rows, columns = (16, 128) if d < LONG_ROWS else (2, 1024)
    matrices = (optional(tensor, x) for tensor in (x, center, balance, std, mean, *result))
    tiles = ceil_div(n, rows)
    launch(halves_kernel, tasks * tiles, result.pairs, *matrices, tiles, rows, columns)
    return result

"""Float32 matrices as pairs of float16, split once so that a main loop has only to multiply.

Float16 has TF32's 11 bits at twice its rate, but a narrow range. So each row is scaled by a power
of two that puts its peak at 2¹⁴, and a pair then holds 22 bits of any element above 2⁻¹⁷ of that.
The precision "fast" multiplies the high halves alone.
"""

import triton
import triton.language as tl

from fastvrf._triton.arithmetic import add_outside, dot
from fastvrf._triton.matrix import Matrix, View

PEAK = tl.constexpr(14)
RUN = tl.constexpr(64)  # in a row, this many high halves are followed by their low ones


@triton.jit
def paired(pairs: Matrix, task: tl.tensor) -> View:
    """The matrix that the pairs stand for. Factors of 8 let the compiler load 16 bytes at once."""
    start = pairs.start + task.to(tl.int64) * (pairs.task_stride >> 7) * 8
    return View(start, (pairs.row_stride >> 12) * 8, 1, pairs.rows >> 4, (pairs.columns >> 8) * 8)


@triton.jit
def locate_highs(
    view: View, row: tl.tensor, column: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """``locate`` in a ``paired`` view. Whole runs exist, so a narrow tile tests only its rows."""
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    corner = view.start + tl.cast(row, tl.int64) * view.row_stride
    inside = rows < tl.minimum(view.rows - row, ROWS).to(tl.int32)
    if COLUMNS > RUN:
        inside &= columns < tl.minimum(view.columns - column, COLUMNS).to(tl.int32)
        columns += columns // RUN * RUN
    column = tl.cast(column, tl.int64)
    start = 2 * column if COLUMNS >= RUN else column + column // RUN * RUN
    return corner + (rows * view.row_stride + columns) + start, inside


@triton.jit
def load_halves(
    view: View, row: tl.tensor, column: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    highs, inside = locate_highs(view, row, column, ROWS, COLUMNS)
    return tl.load(highs, inside, other=0.0), tl.load(highs + RUN, inside, other=0.0)


@triton.jit
def load_highs(
    view: View, row: tl.tensor, column: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    highs, inside = locate_highs(view, row, column, ROWS, COLUMNS)
    return tl.load(highs, inside, other=0.0)


@triton.jit
def exponent_of(x: tl.tensor) -> tl.tensor:
    return x.to(tl.int32, bitcast=True) >> 23 & 255


@triton.jit
def powers(peak: tl.tensor, target: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The power of two that is to ``peak`` as 1 is to 2 ** target, and its inverse."""
    exponent = exponent_of(peak) - target
    exponent = tl.minimum(tl.maximum(exponent, 1), 253)  # both are normal numbers
    power, inverse = exponent << 23, (254 - exponent) << 23
    return power.to(tl.float32, bitcast=True), inverse.to(tl.float32, bitcast=True)


@triton.jit
def halve(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def store_halves(
    view: View, row: tl.tensor, column: tl.tensor, high: tl.tensor, low: tl.tensor | None
) -> None:
    highs, inside = locate_highs(view, row, column, high.shape[0], high.shape[1])
    tl.store(highs, high, inside)
    if low is not None:
        tl.store(highs + RUN, low, inside)


@triton.jit
def dot_halves(
    a_high: tl.tensor, a_low: tl.tensor, b_high: tl.tensor, b_low: tl.tensor
) -> tl.tensor:
    """a b, from zero as in ``arithmetic.dot``, with the small terms first."""
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high)))


@triton.jit
def halve_columns(x: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A tile of any size as (high + low) · factor, with a factor for each column."""
    factor, inverse = powers(tl.max(tl.abs(x), 0), PEAK)
    high, low = halve(x * inverse[None, :])
    return high, low, factor[None, :]


@triton.jit
def dot_cosines(cosines: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """``dot`` for a left operand that float16 holds with no factor."""
    if PRECISION == "ieee":
        total = dot(cosines, b, PRECISION)
    else:
        high, low = halve(cosines)
        b_high, b_low, factor = halve_columns(b)
        if PRECISION == "fast":
            total = tl.dot(high, b_high, tl.dot(high, b_low)) * factor
        else:
            total = dot_halves(high, low, b_high, b_low) * factor
    return total


@triton.jit
def multiply_step(
    a: View,
    b: View,
    row: tl.tensor,
    column: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """A tile of a bᵀ over ``STEP`` terms from the k-th, with no factors."""
    if PRECISION == "fast":
        b_high = load_highs(b, column, k, COLUMNS, STEP)
        total = tl.dot(load_highs(a, row, k, ROWS, STEP), tl.trans(b_high))
    else:
        a_high, a_low = load_halves(a, row, k, ROWS, STEP)
        b_high, b_low = load_halves(b, column, k, COLUMNS, STEP)
        total = dot_halves(a_high, a_low, tl.trans(b_high), tl.trans(b_low))
    return total


@triton.jit
def multiply(
    a: View,
    b: View,
    row: tl.tensor,
    column: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """The main loop: ``multiply_step`` over the terms from ``first`` to ``last``."""
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(first, last, STEP):
        step = multiply_step(a, b, row, column, k, ROWS, COLUMNS, STEP, PRECISION)
        total = add_outside(total, step)
    return total

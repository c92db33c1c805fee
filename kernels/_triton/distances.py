"""A tile of squared distances, and of phases frequencies · (x − x′), for the radial grams."""

from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import dot
from fastvrf._triton.center import center
from fastvrf._triton.halves import multiply, paired
from fastvrf._triton.matrix import (
    Matrix,
    adjacent,
    align,
    aligned,
    contiguous,
    load,
    load_row,
    matrix,
    optional,
    transposed,
)
from fastvrf._triton.pair_product import partial_products
from fastvrf._triton.plan import Plan
from fastvrf._triton.split import SHIFT, SQUARES, halves, term, with_factors
from fastvrf.covariances import geometry

MOST_CANCELLATION = tl.constexpr(geometry.MOST_CANCELLATION)
VANISHING_SQUARE = tl.constexpr(geometry.VANISHING_SQUARE)
EXPANSION_ERROR = tl.constexpr(geometry.EXPANSION_ERROR)
SHORT_SUM = 512  # dimensions, whose loop takes less time than the launch that would share it out


class Points(NamedTuple):
    """Both sets of points, aligned, and three rows ``[T, 1, d]`` that say how to measure them."""

    x: Matrix
    x2: Matrix
    center: Matrix  # or no columns, for narrow points, whose differences are taken directly
    scales: Matrix
    frequencies: Matrix  # or no columns

    @classmethod
    def of(
        cls, x: Tensor, x2: Tensor | None, scales: Tensor, frequencies: Tensor | None, narrow: bool
    ) -> Self:
        x, row = align(x), matrix(adjacent(scales[:, None]))
        x2 = x if x2 is None else align(x2)
        return cls(
            matrix(x),
            matrix(x2),
            optional(None if narrow else center(x, x2), x),
            row,
            row._replace(columns=0)
            if frequencies is None
            else matrix(adjacent(frequencies[:, None])),
        )

    def narrow(self) -> bool:
        return self.center.columns == 0

    def takes_pairs(self) -> bool:
        return not self.narrow() and self.x.start.dtype == torch.float32

    def swapped(self) -> Self:
        return self._replace(x=self.x2, x2=self.x)


class SplitPoints(NamedTuple):
    """``Halves`` of both sets, centered and scaled once, so that a tile has only to multiply."""

    x: Matrix
    x2: Matrix
    x_terms: Matrix
    x2_terms: Matrix
    products: Matrix  # [T · splits, n, m] of the pairs, or left out if each tile takes its own

    @classmethod
    def of(cls, plan: Plan, points: Points, symmetric: bool, programs: int | None) -> Self:
        """If a gram's ``programs`` would leave most of the card idle, d is shared out first.

        That stores the products, so a kernel that stores no gram gives None.
        """
        frequencies = points.frequencies.start if points.frequencies.columns else None
        rows = {"std": points.scales.start, "mean": frequencies, "center": points.center.start}
        first = halves(points.x.start, **rows)
        second = first if symmetric else halves(points.x2.start, **rows)
        products = None
        is_idle = programs is not None and 2 * programs <= plan.processors
        if points.x.start.shape[2] > SHORT_SUM and is_idle:
            products = partial_products(plan.at_full_precision(), first.pairs, second.pairs, 1.0)
        tensors = first.pairs, second.pairs, first.terms, second.terms, products
        return cls(*(optional(tensor, first.terms) for tensor in tensors))

    @classmethod
    def left_out(cls, like: Tensor) -> Self:
        return cls(*(optional(None, like) for _ in cls._fields))

    def splits(self) -> int:
        """The parts of each task's ``products``."""
        return len(self.products.start) // len(self.x.start) if self.products.rows else 0


@triton.jit
def by_differences(
    points: Points,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The squared distance and the phase of each pair."""
    x, x2 = aligned(points.x, task), transposed(aligned(points.x2, task))
    scales, frequencies = contiguous(points.scales, task), contiguous(points.frequencies, task)
    square = tl.zeros((ROWS, COLUMNS), x.start.dtype.element_ty)
    phase = tl.zeros((ROWS, COLUMNS), square.dtype)
    for p in range(0, scales.columns):
        lag = load(x, row, p, ROWS, 1) - load(x2, p, column, 1, COLUMNS)
        scaled = lag * load(scales, 0, p, 1, 1)
        square += scaled * scaled
        phase += lag * load(frequencies, 0, p, 1, 1)
    return square, phase


@triton.jit
def by_pairs(
    split: SplitPoints,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    splits: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """x · x′, ‖x‖² + ‖x′‖² and the phase of each pair."""
    if split.products.rows > 0:
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for part in tl.range(splits, disable_licm=True):
            total += load(aligned(split.products, task * splits + part), row, column, ROWS, COLUMNS)
    else:
        x, x2 = paired(split.x, task), paired(split.x2, task)
        total = multiply(x, x2, row, column, 0, x.columns, ROWS, COLUMNS, STEP, "full")
    return with_terms(split, task, row, column, total)


@triton.jit
def with_terms(
    split: SplitPoints, task: tl.tensor, row: tl.tensor, column: tl.tensor, total: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """What ``by_pairs`` gives, from the product of the float16 pairs."""
    ROWS: tl.constexpr = total.shape[0]
    COLUMNS: tl.constexpr = total.shape[1]
    own, other = contiguous(split.x_terms, task), contiguous(split.x2_terms, task)
    total = with_factors(total, own, other, row, column)
    norms = term(own, row, ROWS, SQUARES)[:, None] + term(other, column, COLUMNS, SQUARES)[None, :]
    phase = term(own, row, ROWS, SHIFT)[:, None] - term(other, column, COLUMNS, SHIFT)[None, :]
    return total, norms, phase


@triton.jit
def by_products(
    points: Points,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """``by_pairs`` in float64, which has no pairs."""
    x, x2 = aligned(points.x, task), aligned(points.x2, task)
    total = tl.zeros((ROWS, COLUMNS), tl.float64)
    norm, norm2 = tl.zeros((ROWS,), tl.float64), tl.zeros((COLUMNS,), tl.float64)
    phase, phase2 = norm, norm2
    for p in range(0, x.columns, DEPTH):
        middle = load_row(contiguous(points.center, task), p, DEPTH)[None, :]
        a, b = load(x, row, p, ROWS, DEPTH) - middle, load(x2, column, p, COLUMNS, DEPTH) - middle
        frequencies = load_row(contiguous(points.frequencies, task), p, DEPTH)[None, :]
        phase += tl.sum(a * frequencies, 1)
        phase2 += tl.sum(b * frequencies, 1)
        scales = load_row(contiguous(points.scales, task), p, DEPTH)[None, :]
        a, b = a * scales, b * scales
        norm += tl.sum(a * a, 1)
        norm2 += tl.sum(b * b, 1)
        total += dot(a, tl.trans(b), "ieee")
    return total, norm[:, None] + norm2[None, :], phase[:, None] - phase2[None, :]


@triton.jit
def has_canceled(square: tl.tensor, norms: tl.tensor) -> tl.tensor:
    """The rule of ``covariances/geometry.py``: which expanded r² have lost digits that matter."""
    lost = norms > tl.maximum(square, 1.0) * MOST_CANCELLATION
    return lost & (square < norms * EXPANSION_ERROR + VANISHING_SQUARE)

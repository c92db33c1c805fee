"""Products with ``HadamardDraws`` in torch operations.

H is a Kronecker product of small Hadamard matrices. With the points last, each of those is one
batched matrix product, and nothing is transposed between them.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from fastvrf._bases import ROUNDS, HadamardDraws, block_size
from fastvrf.backends.torch.products import product

MOST_BITS = 5  # a factor has up to 32 rows


def times_transpose(points: Tensor, draws: HadamardDraws) -> Tensor:
    """points drawsᵀ: ``[T, n, d]`` to ``[T, n, D]``."""
    size = block_size(draws.width)
    columns = pad(points.flatten(0, 1).mT, (0, 0, 0, size - draws.width)).contiguous()
    first, *others = draws.signs.reshape(ROUNDS, -1, size)
    columns = _rounds(first[..., None] * columns, others).flatten(0, 1)[: len(draws.lengths)]
    return columns.mul_(_lengths(draws)).mT.unflatten(0, points.shape[:2])


def times(rows: Tensor, draws: HadamardDraws) -> Tensor:
    """rows draws: ``[T, n, D]`` to ``[T, n, d]``, by the same steps in reverse."""
    size = block_size(draws.width)
    count = len(draws.lengths)
    columns = rows.new_empty(draws.signs.shape[1], *rows.shape[:2])
    torch.mul(rows.permute(2, 0, 1), _lengths(draws)[..., None], out=columns[:count])
    columns[count:].zero_()
    first, *others = draws.signs.reshape(ROUNDS, -1, size)
    columns = _rounds(columns.view(len(first), size, -1), others[::-1])
    total = columns.mul_(first[..., None])[:, : draws.width].sum(0)
    return total.mT.unflatten(0, rows.shape[:2])


def _lengths(draws: HadamardDraws) -> Tensor:
    """The rows' lengths ``[D, 1]``, with the normalization that ``_rounds`` leaves out."""
    return draws.lengths[:, None] * block_size(draws.width) ** (-ROUNDS / 2)


def _rounds(blocks: Tensor, signs: Sequence[Tensor]) -> Tensor:
    """H S H S H times each of ``[blocks, p, points]``, with an H that is not normalized."""
    shape = blocks.shape
    bits = shape[1].bit_length() - 1
    count = math.ceil(bits / MOST_BITS)
    sides = [1 << (bits + index) // count for index in range(count)]
    largest = _hadamard(sides[-1], blocks)
    for diagonal in None, *signs:
        span = shape[2]
        for index, side in enumerate(sides):
            columns = blocks.reshape(-1, side, span)
            factor = largest[:side, :side]
            if index == 0 and diagonal is not None:
                factor = factor * diagonal.reshape(-1, 1, side)
            blocks = product(factor.expand(len(columns), -1, -1), columns)
            span *= side
    return blocks.view(shape)


def _hadamard(side: int, like: Tensor) -> Tensor:
    """The Hadamard matrix of this size, of ones and minus ones."""
    matrix = like.new_ones(1, 1)
    while len(matrix) < side:
        matrix = torch.cat([torch.cat([matrix, matrix], 1), torch.cat([matrix, -matrix], 1)])
    return matrix

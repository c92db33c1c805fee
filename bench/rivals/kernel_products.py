"""Other ways to multiply a Matérn 5/2 gram, of lengthscale 1, by a matrix without storing it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from threadpoolctl import threadpool_limits
from torch import Tensor

import fastvrf
from fastvrf.covariances import Matern
from fastvrf.diagnostics.timer import estimate_seconds

Product = Callable[[], Tensor]
SIDES = 128, 256, 512, 1024, 2048  # of a tile; the fastest is found by timing
TRIAL_POINTS = 4096


def our_tiles(x: Tensor, values: Tensor) -> Product:
    """Take tiles of ``fastvrf.gram``, and multiply them in torch."""
    return _fastest(partial(fastvrf.gram, Matern(1.0)), x, x, values)


def torch_tiles(x: Tensor, values: Tensor) -> Product:
    """Take each tile's distances from one product in torch, and apply the formula in place."""

    def tile(rows: Tensor, columns: Tensor) -> Tensor:
        s = (rows @ columns.T).clamp_(min=0).sqrt_()
        return torch.addcmul(s, s, s, value=1 / 3).add_(1).mul_(s.neg_().exp_())

    return _fastest(tile, *_expanded(x), values)


def numpy_tiles(x: Tensor, values: Tensor) -> Product:
    """Do the same in NumPy, on as many threads as torch has."""

    def tile(rows: ndarray, columns: ndarray) -> ndarray:
        square = rows @ columns.T
        s = np.sqrt(np.abs(square, out=square))
        square *= np.float32(1 / 3)
        square += s
        square += 1
        square *= np.exp(np.negative(s, out=s), out=s)
        return square

    threadpool_limits(torch.get_num_threads(), "blas")
    product = _fastest(tile, *(tensor.numpy() for tensor in (*_expanded(x), values)))
    return lambda: torch.from_numpy(product())


def keops(x: Tensor, values: Tensor) -> Product:
    """Have KeOps compile the formula and its sum."""
    from pykeops.torch import LazyTensor

    def product() -> Tensor:
        scaled = math.sqrt(5) * x
        square = LazyTensor(scaled[:, None]).sqdist(LazyTensor(scaled[None]))
        s = square.sqrt()
        return ((1 + s + square / 3) * (-s).exp()) @ values

    return product


def _expanded(x: Tensor) -> tuple[Tensor, Tensor]:
    """Append columns to the points, so that their product is 5 times the squared distances."""
    norms = x.square().sum(1, keepdim=True)
    ones = torch.ones_like(norms)
    return 5 * torch.cat([-2 * x, norms, ones], 1), torch.cat([x, ones, norms], 1)


def _fastest(tile: Callable[[Any, Any], Any], *arrays: Any) -> Callable[[], Any]:
    """Bind ``by_tiles`` with the side that is fastest on the first points."""
    first = [array[:TRIAL_POINTS] for array in arrays]

    def seconds(side: int) -> float:
        return estimate_seconds(partial(by_tiles, tile, side, *first), "cpu", 0.05)

    sides = [side for side in SIDES if side < 2 * len(first[0])]
    return partial(by_tiles, tile, min(sides, key=seconds), *arrays)


def by_tiles(
    tile: Callable[[Any, Any], Any], side: int, rows: Any, columns: Any, values: Any
) -> Any:
    """Multiply by each tile of the lower triangle, and by its transpose: tensors or arrays."""
    total = 0 * values
    for start in range(0, len(rows), side):
        own = slice(start, start + side)
        for first in range(0, start + 1, side):
            other = slice(first, first + side)
            block = tile(rows[own], columns[other])
            total[own] += block @ values[other]
            if first < start:
                total[other] += block.T @ values[own]
    return total

"""Inner products and distances between points, for the formulas to build on.

Each function takes ``x2 is x`` to mean a self-gram, which it makes exactly symmetric.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fastvrf.covariances.parameters import per_dimension


def both(change: Callable[[Tensor], Tensor], x: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """Change both sets of points, which stay one tensor if they were."""
    changed = change(x)
    return changed, changed if x2 is x else change(x2)


def inner_products(x: Tensor, x2: Tensor) -> Tensor:
    products = x @ x2.mT
    return (products + products.mT) / 2 if x2 is x else products


def centred(x: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """Both moved by the mean of x, so that distance from the origin costs no digits."""
    centre = x.detach().mean(-2, keepdim=True).nan_to_num(0, 0, 0)
    return both(lambda points: points - centre, x, x2)


def squared_distances(x: Tensor, x2: Tensor) -> Tensor:
    """‖x − x′‖² for points that are centred already."""
    norms, norms2 = both(lambda points: points.square().sum(-1), x, x2)
    squares = norms[..., None] + norms2[..., None, :] - 2 * inner_products(x, x2)
    if x2 is x:  # a product, so that a point with a NaN keeps it
        squares = squares * (1 - torch.eye(x.shape[-2], dtype=x.dtype, device=x.device))
    return squares - squares.detach().clamp(max=0)  # a plain clamp would lose second derivatives


def scaled_squared_distances(x: Tensor, x2: Tensor, lengthscale: Tensor | float) -> Tensor:
    """r² = ‖(x − x′) / lengthscale‖²."""
    lengths = per_dimension(lengthscale)
    return squared_distances(*both(lambda points: points / lengths, *centred(x, x2)))

"""The passes of the cosine covariance, whose work is all in the backend's product."""

import torch
from torch import Tensor

from fastvrf.engine.call import Call


def forward(call: Call) -> None:
    """Scale the products, and not the points, of which there are usually more numbers.

    The bare products are saved under the name of the slopes.
    """
    for part in call.cut("T", call.pair_numbers()):
        products = part.inner(part["x"], part.get("x2"))
        rows, columns = _inverse_norms(part, products)
        part.add("products", (rows * columns).mul_(products))
        part.add("slopes", products)


def backward(call: Call) -> None:
    """With W = K′ / (‖x‖ ‖x2‖), the gradient of x is W x2 − x · rowsum(W ⊙ x x2ᵀ) / ‖x‖²."""
    for part in call.cut("T", call.pair_numbers()):
        x, x2 = part["x"], part.get("x2")
        grad = part["products.grad"]
        products = part["slopes"]
        rows, columns = _inverse_norms(part, products)
        weights = (rows * columns).mul_(grad + grad.mT if x2 is None else grad)
        along = weights * products
        lengthwise = along.sum(2, keepdim=True).mul_(rows).mul_(rows)
        if x2 is None:
            weights.diagonal(dim1=1, dim2=2).sub_(lengthwise[..., 0])
            part.add("x", part.inner(weights, x.mT))
            continue
        if "x" in part.needs:
            part.add("x", part.inner(weights, x2.mT).addcmul_(lengthwise, x, value=-1))
        if "x2" in part.needs:
            lengthwise = along.sum(1, keepdim=True).mul_(columns).mul_(columns).mT
            part.add("x2", part.inner(weights.mT, x.mT).addcmul_(lengthwise, x2, value=-1))


def _inverse_norms(call: Call, products: Tensor) -> tuple[Tensor, Tensor]:
    """1 / ‖x‖ and 1 / ‖x2‖, as ``[T, n, 1]`` and ``[T, 1, m]``, with 1 for a zero vector."""
    if "x2" in call.tensors:
        rows, columns = (_inverse(torch.linalg.vector_norm(call[k], dim=2)) for k in ("x", "x2"))
    else:
        rows = columns = _inverse(products.diagonal(dim1=1, dim2=2).sqrt())
    return rows[:, :, None], columns[:, None]


def _inverse(norms: Tensor) -> Tensor:
    """1 / norms, in place, with 1 for a norm of 0."""
    return norms.reciprocal_().nan_to_num_(torch.nan, posinf=1)

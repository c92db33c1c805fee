"""Derivatives by sample weights of exactly 0, in plain torch.

A solver masks such a row, since its noise, ridge / w, is infinite. Predictions are smooth in w
there all the same. The terms here are what the rows add at small weights: each is exactly 0, and
has the right derivatives of every order. ``docs/numerics.md`` derives them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import _torch_compat as compat

LARGEST = 1e18  # a row with a larger number is padding: float32 cannot hold its square


class InverseChange(NamedTuple):
    """What rows of weight 0 add to A⁻¹ and to α = A⁻¹ y, where A = gram + ridge W⁻¹."""

    inverse: Tensor  # [..., n, n]
    alpha: Tensor  # [..., n, C]


def is_differentiated(weights: Tensor) -> bool:
    """Whether a derivative by the weights may be taken."""
    if compat.only_vmap_is_active():  # whose wrappers never require a gradient
        weights = compat.all_indices(weights)
    elif compat.transforms_are_active() or compat.in_forward_mode():
        return True
    return weights.requires_grad and torch.is_grad_enabled()


def zero_rows(mask: Tensor | None, weights: Tensor | None, *values: Tensor) -> Tensor | None:
    """The rows of weight 0 that have a derivative, or None if none can be asked for.

    Those are left out that are masked, or that hold padding in one of the values, ``[..., n, k]``.
    """
    if weights is None or not is_differentiated(weights):
        return None
    rows = weights == 0 if mask is None else (weights == 0) & mask
    if compat.surely_none(rows):
        return None
    for each in values:
        rows = rows & (each.abs() < LARGEST).all(-1)
    return rows


def gain(spread: Tensor, weights: Tensor, ridge: Tensor) -> Tensor:
    """(spread + ridge W⁻¹)⁻¹, in the form (ridge I + W spread)⁻¹ W, which is smooth at W = 0.

    Args:
        spread: the posterior covariance of the rows of weight 0, ``[..., n, n]``.
        weights: ``[..., n]``, zeros that have the derivatives of those rows.
        ridge: ``[...]``, with any jitter. Where it is 0 the result jumps, and gets no derivative.
    """
    positive = (ridge > 0)[..., None]
    weights = torch.where(positive, weights, 0)[..., None]
    ridge = torch.where(positive, ridge[..., None], 1)[..., None]
    return torch.linalg.inv_ex(ridge * _identity(spread) + weights * spread).inverse * weights.mT


def inverse_change(
    gram: Tensor,
    y: Tensor,
    factor: Tensor,
    ridge: Tensor,
    present: Tensor,
    zero: Tensor,
    weights: Tensor,
) -> InverseChange:
    """What rows of weight 0 add: E ``gain`` Eᵀ to A⁻¹, for E their columns of I − A⁻¹ gram.

    Args:
        gram: ``[..., n, n]``, of which the lower triangle is read.
        y: targets, ``[..., n, C]``.
        factor: the Cholesky factor of A, with the absent rows masked.
        ridge: ``[...]``, with any jitter.
        present: ``[..., n]``, the rows that A has.
        zero: ``[..., n]``, what ``zero_rows`` gave.
        weights: ``[..., n]``, the weights themselves.
    """
    dtype = y.dtype
    gram, y, factor, ridge, weights = map(in_float64, (gram, y, factor, ridge, weights))
    gram = _symmetric(gram)
    bounded = gram.abs() < LARGEST
    usable = (bounded | ~present[..., None, :]).all(-1) & bounded.diagonal(dim1=-2, dim2=-1)
    zero = zero & usable
    real = present | zero
    gram = torch.where(bounded & real[..., None] & real[..., None, :], gram, 0)
    cross = torch.where(present[..., None] & zero[..., None, :], gram, 0)
    half = torch.linalg.solve_triangular(factor, cross, upper=False)
    unexplained = torch.diag_embed(zero.to(gram.dtype))
    unexplained = unexplained - torch.linalg.solve_triangular(factor.mT, half, upper=True)
    gains = gain(gram @ unexplained, torch.where(zero, weights, 0), ridge)
    inverse = unexplained @ gains @ unexplained.mT
    alpha = inverse @ torch.where(real[..., None], y, 0)
    return InverseChange(inverse.to(dtype), alpha.to(dtype))


def fit_change(z: Tensor, residuals: Tensor, inverse: Tensor, weights: Tensor) -> Tensor:
    """What ridge regression's solution gains: (I + B⁻¹ zᵀ W₀ z)⁻¹ B⁻¹ zᵀ W₀ residuals.

    Args:
        z: the features, ``[..., n, F]``.
        residuals: y less the fit, ``[..., n, C]``.
        inverse: B⁻¹, ``[..., F, F]``, where B = zᵀ W z + ridge I.
        weights: ``[..., n]``, zeros that have the derivatives of the rows of weight 0.
    """
    weighted = z.mT * weights[..., None, :]
    system = _identity(inverse) + inverse @ (weighted @ z)
    return torch.linalg.inv_ex(system).inverse @ (inverse @ (weighted @ residuals))


def in_float64(tensor: Tensor) -> Tensor:
    """The tensor in float64, except on MPS, so that its products escape autocast and TF32."""
    return tensor if tensor.is_mps else tensor.double()


def _symmetric(gram: Tensor) -> Tensor:
    """The symmetric matrix with this lower triangle, and a symmetric gradient as solvers have."""
    values = gram.detach()
    change = torch.where(values.isfinite(), gram - values, 0)
    below = torch.ones_like(_identity(gram), dtype=torch.bool).tril()
    return torch.where(below, values, values.mT) + (change + change.mT) / 2


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)

"""The means of a task's classes, and the subspace that they span."""

import math

import torch
from torch import Tensor

from fastvrf.nn.half_precision import at_least_float32
from fastvrf.ops.solve import krr_solve

SPAN_RIDGE = 1e-3  # of the means' squared spread; centered means are one short of full rank


def class_means(x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return each class's mean point, ``[..., C, d]``, for one-hot ``y``; zeros if it has none."""
    if weights is not None:
        y = y * weights[..., None]
        totals = y.sum(-2)[..., None]
        return y.mT @ x / totals.where(totals != 0, 1)
    return y.mT @ x / y.sum(-2)[..., None].clamp(min=1)


def present_classes(y: Tensor, weights: Tensor | None) -> Tensor:
    """Return which classes have a point of some weight, ``[..., C]``."""
    return (y if weights is None else y * (weights != 0)[..., None]).sum(-2) > 0


def attend(query: Tensor, keys: Tensor, present: Tensor | None) -> Tensor:
    """Average the keys for each query, by softmax(−‖query − key‖₁ / √d): ``[..., m, d]``."""
    scores = -torch.cdist(at_least_float32(query), at_least_float32(keys), p=1) / math.sqrt(
        keys.shape[-1]
    )
    if present is not None:
        scores = scores.masked_fill(~present[..., None, :], torch.finfo(scores.dtype).min)
    return scores.softmax(-1).to(keys.dtype) @ keys


def span_factors(
    x: Tensor, y: Tensor, weights: Tensor | None, backend: str | None
) -> tuple[Tensor, Tensor]:
    """Factor the projection on the class means' differences, as ``[d, C]`` times ``[C, d]``."""
    means = class_means(at_least_float32(x), at_least_float32(y), weights)
    present = present_classes(y, weights)[..., None]
    classes = present.sum(-2, keepdim=True).clamp(min=1)
    centered = (means - means.sum(-2, keepdim=True) / classes) * present
    ridge = SPAN_RIDGE * centered.square().sum((-2, -1)) / classes[..., 0, 0] + 1e-12
    dual = krr_solve(centered @ centered.mT, centered, ridge, check=False, backend=backend)
    return centered.mT.to(x.dtype), dual.to(x.dtype)

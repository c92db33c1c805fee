"""The means of a task's classes, and the subspace that they span."""

import math

import torch
from torch import Tensor

from fastvrf.nn.halves import widened
from fastvrf.ops.solve import krr_solve

SPAN_RIDGE = 1e-3  # of the means' squared spread; centred means are always one short of full rank


def class_means(x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """``[..., C, d]``, from points and one-hot targets. A class with no points gets zeros."""
    if weights is not None:
        y = y * weights[..., None]
        totals = y.sum(-2)[..., None]
        return y.mT @ x / totals.where(totals != 0, 1)
    return y.mT @ x / y.sum(-2)[..., None].clamp(min=1)


def present_classes(y: Tensor, weights: Tensor | None) -> Tensor:
    """``[..., C]``, true for a class that has a point of some weight."""
    return (y if weights is None else y * (weights != 0)[..., None]).sum(-2) > 0


def attend(query: Tensor, keys: Tensor, present: Tensor | None) -> Tensor:
    """For each query, the keys' mean under softmax(−‖query − key‖₁ / √d): ``[..., m, d]``."""
    scores = -torch.cdist(widened(query), widened(keys), p=1) / math.sqrt(keys.shape[-1])
    if present is not None:
        scores = scores.masked_fill(~present[..., None, :], torch.finfo(scores.dtype).min)
    return scores.softmax(-1).to(keys.dtype) @ keys


def span_factors(
    x: Tensor, y: Tensor, weights: Tensor | None, backend: str | None
) -> tuple[Tensor, Tensor]:
    """A, ``[..., d, C]``, and B, ``[..., C, d]``: A B projects on the class means' differences."""
    means = class_means(widened(x), widened(y), weights)
    present = present_classes(y, weights)[..., None]
    classes = present.sum(-2, keepdim=True).clamp(min=1)
    centred = (means - means.sum(-2, keepdim=True) / classes) * present
    ridge = SPAN_RIDGE * centred.square().sum((-2, -1)) / classes[..., 0, 0] + 1e-12
    dual = krr_solve(centred @ centred.mT, centred, ridge, check=False, backend=backend)
    return centred.mT.to(x.dtype), dual.to(x.dtype)

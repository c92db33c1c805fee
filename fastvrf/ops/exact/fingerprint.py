"""Noticing that a user's kernel function has changed through something that no copy could hold."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced, read_unless_zero
from fastvrf.covariances.base import CovarianceLike
from fastvrf.engine.options import Options
from fastvrf.ops.exact import gram

# How much of the support's gram is kept.
ROWS = 4
COLUMNS = 256
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-10}  # of the largest entry in a row


class Fingerprint(NamedTuple):
    """Some entries of the support's gram, as they were at the fit."""

    points: Tensor
    values: Tensor  # NaN where they differ from call to call, as under dropout


def fingerprint(covariance: CovarianceLike, x: Tensor, options: Options) -> Fingerprint:
    """Take some entries of the gram of x, to compare with later."""
    points = _spread(x.detach(), COLUMNS)
    values = _entries(covariance, points, options)
    again = _entries(covariance, points, options)
    return Fingerprint(points, values.where((values == again).all(), torch.nan))


def require_unchanged(covariance: CovarianceLike, fitted: Fingerprint, options: Options) -> None:
    """Raise if the covariance now gives other values, wherever reading them is legal."""
    if is_traced() or fitted.values.numel() == 0:
        return
    errors = (_entries(covariance, fitted.points, options) - fitted.values).abs()
    allowed = TOLERANCE[errors.dtype] * fitted.values.abs().amax(-1, keepdim=True)
    if read_unless_zero((errors > allowed).any()):
        raise ValueError(
            "covariance no longer gives the values that this posterior was fitted with: "
            "something that it reads has changed. Call gp_fit again, or make it a "
            "torch.nn.Module that owns its parameters, of which a posterior keeps a copy"
        )


def _entries(covariance: CovarianceLike, points: Tensor, options: Options) -> Tensor:
    """A few rows of the gram of these points."""
    pair = {"x": _spread(points, ROWS), "x2": points}
    return gram.evaluate(covariance, pair, options).detach()


def _spread(points: Tensor, count: int) -> Tensor:
    """At most ``count`` points, from the first to the last: a support may be sorted by kind."""
    n = points.shape[-2]
    if n <= count:
        return points
    return points[..., torch.arange(count, device=points.device) * (n - 1) // (count - 1), :]

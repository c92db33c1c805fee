"""Noticing that a user's kernel function has changed through something that no copy could hold."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced, read_unless_zero
from fastvrf.covariances.base import CovarianceLike
from fastvrf.ops.exact import gram
from fastvrf.ops.factor import Solving

ROWS, COLUMNS = 4, 256  # of the support's gram
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-10}  # of the largest entry in a row


class Fingerprint(NamedTuple):
    """Some entries of the support's gram, as they were at the fit."""

    points: Tensor
    values: Tensor  # NaN where they differ from call to call, as under dropout


def fingerprint(covariance: CovarianceLike, x: Tensor, solving: Solving) -> Fingerprint:
    points = _spread(x.detach(), COLUMNS)
    values, again = _entries(covariance, points, solving), _entries(covariance, points, solving)
    return Fingerprint(points, values.where((values == again).all(), torch.nan))


def require_unchanged(covariance: CovarianceLike, fitted: Fingerprint, solving: Solving) -> None:
    """Raise if the covariance now gives other values, wherever reading them is legal."""
    if is_traced() or fitted.values.numel() == 0:
        return
    errors = (_entries(covariance, fitted.points, solving) - fitted.values).abs()
    allowed = TOLERANCE[errors.dtype] * fitted.values.abs().amax(-1, keepdim=True)
    if read_unless_zero((errors > allowed).any()):
        raise ValueError(
            "covariance no longer gives the values that this posterior was fitted with: "
            "something that it reads has changed. Call gp_fit again, or make it a "
            "torch.nn.Module that owns its parameters, of which a posterior keeps a copy"
        )


def _entries(covariance: CovarianceLike, points: Tensor, solving: Solving) -> Tensor:
    pair = {"x": _spread(points, ROWS), "x2": points}
    return gram.evaluate(covariance, pair, *solving[:2]).detach()


def _spread(points: Tensor, count: int) -> Tensor:
    """At most ``count`` points, from the first to the last: a support may be sorted by kind."""
    n = points.shape[-2]
    if n <= count:
        return points
    return points[..., torch.arange(count, device=points.device) * (n - 1) // (count - 1), :]

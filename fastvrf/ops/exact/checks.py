"""What the posteriors of both solvers share: their hyperparameters, and checks of arguments."""

from dataclasses import replace
from numbers import Integral
from typing import Self

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.copies import custom_parts
from fastvrf.engine import arguments
from fastvrf.engine.autograd import layout_of
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import in_dtype
from fastvrf.ops.exact.fingerprint import Fingerprint, fingerprint, require_unchanged
from fastvrf.ops.exact.zero_weights import ZeroRows
from fastvrf.reference import joined, without_padding


class Checks:
    """Checks queries and new points against a posterior: a dataclass that has these fields."""

    _covariance: CovarianceLike
    _x: Tensor
    _y: Tensor
    _mask: Tensor | None
    _alpha: Tensor
    _options: Options
    _ridge: Tensor
    _fingerprint: Fingerprint | None

    @property
    def covariance(self) -> CovarianceLike:
        """The kernel function that it was fitted with."""
        return self._covariance

    @property
    def noise_variance(self) -> Tensor:
        """The noise variance at weight 1, with any jitter: one value, or one for each task."""
        return self._ridge

    def _with_fingerprint(self) -> Self:
        """A copy that will notice a change in its kernel function from now on."""
        taken = fingerprint(self._covariance, self._x, self._options)
        return replace(self, _fingerprint=taken)  # type: ignore[type-var]

    def _watching_its_function(self) -> Self:
        """``_with_fingerprint``, if checks are on and the user wrote a part of the covariance."""
        is_watched = self._options.check and custom_parts(self._covariance)
        return self._with_fingerprint() if is_watched else self

    def _require_same_covariance(self) -> None:
        """Raise if a user's kernel function has changed since the fit."""
        if self._fingerprint is not None:
            require_unchanged(self._covariance, self._fingerprint, self._options)

    def _checked(self, query: Tensor) -> Tensor:
        """The queries, checked against the support and widened if in half precision."""
        layout = layout_of({"x": self._x, "query": query}, tuple(self._alpha.shape[:-2]))
        self._require_same_covariance()
        return query.float() if layout.half else query

    def _checked_support(
        self, x: Tensor, y: Tensor, rows: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, dict[str, Tensor], ZeroRows | None]:
        """Check new points against the support. Gives x, y, mask and weights, and zero rows."""
        rows = {"x": x, "y": y} | rows
        layout = layout_of(rows, tuple(self._alpha.shape[:-2]))
        for name, old in (("x", self._x), ("y", self._y)):
            new = rows[name]
            if (new.shape[-1], layout.dtype, new.device) != (old.shape[-1], old.dtype, old.device):
                raise ValueError(
                    f"{name} is {new.dtype} {list(new.shape)} on {new.device}; to join the support "
                    f"it must be {old.dtype} [..., k, {old.shape[-1]}] on {old.device}"
                )
        self._require_same_covariance()
        rows = in_dtype(rows, layout.dtype)
        zero_rows = ZeroRows.among(rows)
        rows = arguments.absent_rows_masked(rows, self._options.check)
        return without_padding(rows.pop("x"), rows.get("mask")), rows.pop("y"), rows, zero_rows

    def _joined_mask(self, mask: Tensor | None, x: Tensor) -> Tensor | None:
        """The mask of the support and then of these new points, or None if neither has one."""
        if mask is None and self._mask is None:
            return None
        return joined([_mask_or_all(self._mask, self._x), _mask_or_all(mask, x)], -1, 1)


def require_variance(variance: object) -> None:
    """Raise unless this is a valid value of the argument ``variance``."""
    if not (variance is None or (isinstance(variance, str) and variance in ("diagonal", "full"))):
        raise ValueError(f"variance is {variance!r}; it must be 'diagonal', 'full' or None")


def require_count(count: object) -> None:
    """Raise unless this is a valid number of samples."""
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 1:
        raise ValueError(f"count is {count!r}; it must be a whole number ≥ 1")


def _mask_or_all(mask: Tensor | None, points: Tensor) -> Tensor:
    """The mask, or for None one that is true for all these points."""
    return points.new_ones(points.shape[-2], dtype=torch.bool) if mask is None else mask

"""Users' numbers as tensors, and the check that float32 can hold them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError

MOST_ERROR = 0.01  # of rounding to float32, as a share of a column's standard deviation
# Over a column's mean: a smaller deviation is float64's own rounding of a constant, and with a
# larger one the error cannot reach MOST_ERROR.
LEAST_SPREAD, SAFE_SPREAD = 1e-14, 1e-5


def as_tensor(name: str, values: Any) -> Tensor:
    """The values in their own dtype. They may be a tensor, an array or nested lists of either."""
    if isinstance(values, Tensor):
        return values.detach()
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values; fill them in, or leave their rows out")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} has parts of different shapes; all must have one") from error
    if array.dtype.kind not in "biuf" or hasattr(values, "getbands"):  # or a PIL image
        raise InputError(f"{name} is a {type(values).__name__}; it must be a tensor of numbers")
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def reals_in_float32(name: str, values: Tensor) -> Tensor:
    """Round reals to float32, and refuse any not finite. Integers stay, as pixels or tokens."""
    if values.dtype == torch.bool or values.is_floating_point():
        values = values.float()
        if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
            place = (~values.isfinite()).nonzero()[0].tolist()
            raise InputError(f"{name} holds NaN or infinity at {place}, in float32")
    return values


def require_float32_holds(
    name: str, rows: Tensor, columns: list[str] | None = None, groups: Tensor | None = None
) -> None:
    """Refuse a column that lies so far from zero that float32 would lose its variation.

    Args:
        name: what the rows are, for the message.
        rows: ``[N, ...]``. Only float64 is checked. Each channel of images is one column.
        columns: their names, if they have any.
        groups: each row's group number. A task sees only the variation within its group.
    """
    if rows.dtype != torch.float64 or not rows.numel():
        return
    if rows.ndim == 1:
        rows = rows[:, None]
    table = rows.movedim(1, -1) if rows.ndim > 3 else rows.flatten(1)
    spread, mean = torch.std_mean(table, tuple(range(table.ndim - 1)), correction=0)
    for place in _lost_columns(table, spread, mean.abs()):
        raise InputError(
            f"column {columns[place] if columns else place} of {name} varies by "
            f"{spread[place]:.2g} about {mean[place]:.15g}, which float32 cannot hold; "
            "subtract one offset near that from all your data, or round the column to "
            "float32 if those digits do not matter"
        )
    if groups is None or table.ndim > 2:
        return
    within = _spread_within(table, groups.to(table.device))
    for place in _lost_columns(table, within, spread.hypot(mean)):
        raise InputError(
            f"column {columns[place] if columns else place} of {name} varies by "
            f"{within[place]:.2g} within a group, about values such as {table[0, place]:.15g}, "
            "which float32 cannot hold; subtract an offset for each group, or round the column "
            "to float32 if those digits do not matter"
        )


def _lost_columns(table: Tensor, spread: Tensor, size: Tensor) -> Iterator[int]:
    """The columns that have this spread and size, and whose variation rounding would spoil."""
    suspect = (spread > LEAST_SPREAD * size) & (spread < SAFE_SPREAD * size)
    for place in suspect.nonzero()[:, 0].tolist():
        values = table[..., place]
        rounded = values.float()
        error = (values - rounded).std(correction=0)
        # Numbers that were float32 before they were printed have an error, but stay distinct.
        if error > MOST_ERROR * spread[place] and len(rounded.unique()) < len(values.unique()):
            yield place


def _spread_within(table: Tensor, groups: Tensor) -> Tensor:
    """Each column's root-mean-square distance from the mean of the row's group."""
    counts = groups.bincount()
    member = groups.new_zeros(len(counts))
    member.scatter_reduce_(0, groups, torch.arange(len(groups), device=groups.device), "amax")
    shifted = table - table[member[groups]]  # so that a constant has a spread of exactly 0
    sums = shifted.new_zeros(len(counts), table.shape[1]).index_add_(0, groups, shifted)
    return shifted.sub_((sums / counts[:, None])[groups]).square_().mean(0).sqrt()

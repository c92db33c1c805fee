"""Users' numbers as tensors, and the check that float32 can hold them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError

MAX_ROUNDING_ERROR = 0.01  # in float32, as a share of a column's standard deviation
# Standard deviations, relative to a column's mean. Below the first, one is float64's own rounding
# of a constant. Above the second, the error cannot reach MAX_ROUNDING_ERROR.
CONSTANT_SPREAD = 1e-14
SAFE_SPREAD = 1e-5


def as_tensor(name: str, values: Any) -> Tensor:
    """Convert a tensor, an array or nested lists of numbers to a tensor of their own dtype."""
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


def round_reals_to_float32(name: str, values: Tensor) -> Tensor:
    """Round reals to float32, and refuse any not finite. Integers stay, as pixels or tokens."""
    if values.dtype == torch.bool or values.is_floating_point():
        values = values.float()
        if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
            index = (~values.isfinite()).nonzero()[0].tolist()
            raise InputError(f"{name} holds NaN or infinity at {index}, in float32")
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
    for index in _spoiled_columns(table, spread, mean.abs()):
        raise InputError(
            f"column {columns[index] if columns else index} of {name} varies by "
            f"{spread[index]:.2g} about {mean[index]:.15g}, which float32 cannot hold; "
            "subtract one offset near that from all your data, or round the column to "
            "float32 if those digits do not matter"
        )
    if groups is None or table.ndim > 2:
        return
    within = _spread_within_groups(table, groups.to(table.device))
    for index in _spoiled_columns(table, within, spread.hypot(mean)):
        raise InputError(
            f"column {columns[index] if columns else index} of {name} varies by "
            f"{within[index]:.2g} within a group, about values such as {table[0, index]:.15g}, "
            "which float32 cannot hold; subtract an offset for each group, or round the column "
            "to float32 if those digits do not matter"
        )


def _spoiled_columns(table: Tensor, spread: Tensor, size: Tensor) -> Iterator[int]:
    """Yield the columns whose variation float32 would spoil, given their spreads and sizes."""
    suspect = (spread > CONSTANT_SPREAD * size) & (spread < SAFE_SPREAD * size)
    for index in suspect.nonzero()[:, 0].tolist():
        values = table[..., index]
        rounded = values.float()
        error = (values - rounded).std(correction=0)
        is_large = error > MAX_ROUNDING_ERROR * spread[index]
        # Numbers that were float32 before they were printed have an error, but stay distinct.
        if is_large and len(rounded.unique()) < len(values.unique()):
            yield index


def _spread_within_groups(table: Tensor, groups: Tensor) -> Tensor:
    """Compute each column's root-mean-square distance from the mean of the row's group."""
    counts = groups.bincount()
    last_rows = groups.new_zeros(len(counts))
    last_rows.scatter_reduce_(0, groups, torch.arange(len(groups), device=groups.device), "amax")
    shifted = table - table[last_rows[groups]]  # so that a constant has a spread of exactly 0
    sums = shifted.new_zeros(len(counts), table.shape[1]).index_add_(0, groups, shifted)
    return shifted.sub_((sums / counts[:, None])[groups]).square_().mean(0).sqrt()

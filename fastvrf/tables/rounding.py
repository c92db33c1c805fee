"""Columns that are constant but for rounding."""

import torch
from torch import Tensor

_FLOAT32_STEP = 2.0**-24  # between the float32 numbers just below 1


def varies(values: Tensor) -> Tensor:
    """Which columns span more than the rounding of float64 or, if they came in it, of float32."""
    low, high = values.aminmax(dim=0)
    wide = (high - low > 5e-7 * high.abs()) & (high.maximum(-low) >= 1e-13)
    doubtful = ~wide
    values, low, high = values[:, doubtful], low[doubtful], high[doubtful]
    was_float32 = (values.float() == values).all(0) & (values.round() != values).any(0)
    rounding = torch.where(was_float32, 5e-7, 2e-14) * high.abs()
    # What is left of 0.1 + 0.2 - 0.3 has few digits, unlike a quantity that is merely small.
    is_residue = ((values.abs() < 1e-13) & (values % 2.0**-60 == 0)).all(0)
    wide[doubtful] = (high - low > rounding) & ~is_residue
    return wide


def are_float32_zeros(values: Tensor) -> Tensor:
    """Which columns hold only what float32 leaves of a difference that should be 0.

    Those are a few of its steps around 0, which a file may have rounded to 6e-8 and 1.2e-7.
    """
    low, high = values.aminmax(dim=0)
    tiny = (low <= 0) & (high >= 0) & (high - low < 10 * _FLOAT32_STEP)
    half_steps = 2 * values[:, tiny] / _FLOAT32_STEP
    is_on_a_step = (half_steps - half_steps.round()).abs() <= 0.01 * half_steps.abs()
    return tiny.masked_scatter(tiny, is_on_a_step.all(0))

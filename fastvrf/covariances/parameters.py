"""Checks of a covariance's parameters. A tensor's values are never read: that would stop a GPU."""

import math
from numbers import Real
from typing import NamedTuple

from torch import Tensor


class Unit(NamedTuple):
    """What a parameter measures, from which ``gp_optimize`` knows a plausible size for it."""

    length: int  # the power of the points' unit; 0 for a variance of the targets
    signed: bool = False  # whether it may be 0 or negative


VARIANCE = Unit(length=0)
LENGTH = Unit(length=1)
FREQUENCY = Unit(length=-1, signed=True)


def check_number(name: str, value: object, *, positive: bool = False) -> None:
    """Raise unless the value is a tensor, or a finite number ≥ 0; with ``positive``, > 0."""
    if isinstance(value, Tensor):
        return
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(
            f"{name} is of type {type(value).__name__}; it must be a number or a torch.Tensor"
        )
    if not 0 <= float(value) < math.inf or (positive and value == 0):
        raise ValueError(f"{name} is {value}; it must be finite and {'>' if positive else '≥'} 0")


def check_tensors(**values: object) -> None:
    """Raise unless each value is a tensor."""
    for name, value in values.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} is of type {type(value).__name__}; it must be a torch.Tensor")


def per_task(value: Tensor | float, dims: int) -> Tensor | float:
    """One value for each task, ready to broadcast over this many further dimensions."""
    if not isinstance(value, Tensor):
        return float(value)
    return value[(..., *[None] * dims)] if value.dim() else value


def per_dimension(value: Tensor | float) -> Tensor | float:
    """A number, ``[..., 1]`` or ``[..., d]``, ready to broadcast over points ``[..., n, d]``."""
    if not isinstance(value, Tensor):
        return float(value)
    return value[..., None, :] if value.dim() else value

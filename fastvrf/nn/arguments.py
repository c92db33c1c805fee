"""Checks of the modules' arguments."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral

import torch
from torch import Tensor

from fastvrf.engine import shapes


def require_counts(**counts: int) -> None:
    """Refuse any of these arguments that is not a whole number of at least 1."""
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{name} is {count!r}; it must be a whole number, at least 1")


def require_one_of(name: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def require_positive(name: str, value: float) -> None:
    """Refuse a number that is not positive and finite."""
    if not 0 < value < math.inf:
        raise ValueError(f"{name} is {value!r}; it must be positive and finite")


def log_of_positive(name: str, value: float) -> float:
    """Return an argument's logarithm, after checking that it is positive and finite."""
    require_positive(name, value)
    return math.log(value)


def require_features(draws: Tensor, **features: Tensor) -> None:
    """Refuse features that do not fit a head with these draws, ``[..., d]``.

    Each must be ``[..., points, d]``, on the draws' device, and in their dtype or half precision.
    """
    width = draws.shape[-1]
    for name, points in features.items():
        _require_tensor(name, points, draws.device)
        if points.dtype not in (draws.dtype, torch.float16, torch.bfloat16):
            raise TypeError(
                f"{name} is {points.dtype} but the head is {draws.dtype}; convert one with .to()"
            )
        if points.ndim < 2 or points.shape[-1] != width:
            raise ValueError(
                f"{name} has shape {list(points.shape)} but the head has width {width}; "
                f"{name} must be [..., points, {width}]"
            )


def require_matching_tasks(x: Tensor, y: Tensor, query: Tensor, mask: Tensor | None) -> None:
    """Refuse targets, queries or a mask that do not fit the support's points and tasks."""
    _require_tensor("y", y, x.device)
    if not y.is_floating_point():
        raise TypeError(f"y is {y.dtype}; it must hold one-hot or real targets, in floating point")
    if y.shape[-2:-1] != x.shape[-2:-1]:
        raise ValueError(f"y has shape {list(y.shape)}; it must be [..., {x.shape[-2]}, C]")
    task_shapes = {"y": y.shape[:-2], "query": query.shape[:-2]}
    if mask is not None:
        _require_tensor("mask", mask, x.device)
        shapes.check_mask(mask, x.shape[-2], ValueError)
        task_shapes["mask"] = mask.shape[:-1]
    common = x.shape[:-2]
    for name, shape in task_shapes.items():
        if not _can_broadcast(shape, common):
            raise ValueError(
                f"{name} has task dimensions {list(shape)}, which do not broadcast with the "
                f"{list(common)} of the other arguments"
            )
        common = torch.broadcast_shapes(common, shape)


def _can_broadcast(first: Sequence[int], second: Sequence[int]) -> bool:
    """Tell whether two shapes broadcast with each other."""
    sizes = zip(first[::-1], second[::-1], strict=False)
    return not any(a != b and a != 1 and b != 1 for a, b in sizes)


def _require_tensor(name: str, value: Tensor, device: torch.device) -> None:
    """Refuse anything but a tensor on this device."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is of type {type(value).__name__}; it must be a torch.Tensor")
    if value.device != device:
        raise ValueError(f"{name} is on {value.device} but the head is on {device}")

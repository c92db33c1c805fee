"""Checks of the modules' arguments."""

import math
from collections.abc import Collection
from numbers import Integral

import torch
from torch import Tensor

from fastvrf.engine import shapes


def require_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{name} is {count!r}; it must be a whole number, at least 1")


def require_one_of(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def log_of_positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} is {value!r}; it must be positive and finite")
    return math.log(value)


def require_features(draws: Tensor, **features: Tensor) -> None:
    """Each must be ``[..., points, d]``, on the draws' device, in their dtype or half precision."""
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


def require_tasks(x: Tensor, y: Tensor, query: Tensor, mask: Tensor | None) -> None:
    """Targets and mask must match the support's points, and all must describe the same tasks."""
    _require_tensor("y", y, x.device)
    if not y.is_floating_point():
        raise TypeError(f"y is {y.dtype}; it must hold one-hot or real targets, in floating point")
    if y.shape[-2:-1] != x.shape[-2:-1]:
        raise ValueError(f"y has shape {list(y.shape)}; it must be [..., {x.shape[-2]}, C]")
    tasks = {"y": y.shape[:-2], "query": query.shape[:-2]}
    if mask is not None:
        _require_tensor("mask", mask, x.device)
        shapes.check_mask(mask, x.shape[-2], ValueError)
        tasks["mask"] = mask.shape[:-1]
    known = x.shape[:-2]
    for name, shape in tasks.items():
        if any(
            a != b and a != 1 and b != 1 for a, b in zip(shape[::-1], known[::-1], strict=False)
        ):
            raise ValueError(
                f"{name} has task dimensions {list(shape)}, which do not broadcast with the "
                f"{list(known)} of the other arguments"
            )
        known = torch.broadcast_shapes(known, shape)


def _require_tensor(name: str, value: Tensor, device: torch.device) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is of type {type(value).__name__}; it must be a torch.Tensor")
    if value.device != device:
        raise ValueError(f"{name} is on {value.device} but the head is on {device}")

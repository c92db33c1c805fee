"""A user's kernel function in float64, although it reads float32 tensors or casts to float32."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fastvrf.covariances.base import CovarianceLike, diagonal

_ASSIGNMENTS = ("__setitem__", "__set__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


@dataclass(frozen=True, eq=False)
class Promoted:
    """A kernel function in which whatever is computed from float64 points stays in float64."""

    covariance: CovarianceLike

    def __call__(self, x: Tensor, x2: Tensor) -> Tensor:
        with _Promotion():
            return self.covariance(x, x2)

    def diagonal(self, x: Tensor) -> Tensor:
        with _Promotion():
            return diagonal(self.covariance, x)


class _Promotion(TorchFunctionMode):
    """A mode that makes float32 arguments float64, in each call that has a float64 tensor."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not _has_float64([args, list(kwargs.values())]):
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        if name == "float":
            return args[0]
        # A tensor that is written to must stay itself, or the write would go to a copy.
        in_place = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))
        kept = 1 if in_place else 0
        args = (*args[:kept], *_promoted(args[kept:]))
        kwargs = {key: value if key == "out" else _promoted(value) for key, value in kwargs.items()}
        return function(*args, **kwargs)


def _has_float64(value: Any) -> bool:
    """Whether the value is a float64 tensor, or a list or tuple that holds one."""
    if type(value) in (list, tuple):
        return any(_has_float64(item) for item in value)
    return isinstance(value, Tensor) and value.dtype == torch.float64


def _promoted(value: Any) -> Any:
    """The value with each float32 tensor or dtype in it made float64."""
    if type(value) in (list, tuple):
        return type(value)([_promoted(item) for item in value])
    if isinstance(value, Tensor):
        return value.double() if value.dtype == torch.float32 else value
    return torch.float64 if value is torch.float32 else value

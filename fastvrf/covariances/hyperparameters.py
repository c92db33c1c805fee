"""The hyperparameters of a covariance by name, and copies of it with other values."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf.covariances.built_in import is_built_in
from fastvrf.covariances.parameters import VARIANCE, Unit

NOISE = "noise_variance"


class Hyperparameter(NamedTuple):
    """A field of a built-in part, or the noise variance."""

    value: Tensor  # with ``dims`` dimensions after any tasks
    dims: int
    unit: Unit


def hyperparameters(covariance: Any, noise_variance: Tensor) -> dict[str, Hyperparameter]:
    """Each one by its path of attributes, such as ``"left.scale"``, and last the noise variance.

    Numbers become tensors like the noise variance.
    """
    return _of_parts(covariance, noise_variance, "") | {
        NOISE: Hyperparameter(noise_variance, 0, VARIANCE)
    }


def _of_parts(covariance: Any, like: Tensor, prefix: str) -> dict[str, Hyperparameter]:
    if not is_built_in(covariance):
        return {}
    found = {}
    for name, dims in covariance.DIMS.items():
        value = torch.as_tensor(getattr(covariance, name), dtype=like.dtype, device=like.device)
        value = value.reshape([1] * len(dims)) if value.dim() == 0 else value
        found[prefix + name] = Hyperparameter(value, len(dims), covariance.UNITS[name])
    for name in covariance.PARTS:
        found |= _of_parts(getattr(covariance, name), like, f"{prefix}{name}.")
    return found


def with_values(covariance: Any, values: Mapping[str, Tensor], prefix: str = "") -> Any:
    """A copy with these values, by the paths that ``hyperparameters`` gives."""
    if not is_built_in(covariance):
        return covariance
    fields = {name: values[prefix + name] for name in covariance.DIMS}
    for name in covariance.PARTS:
        fields[name] = with_values(getattr(covariance, name), values, f"{prefix}{name}.")
    return replace(covariance, **fields)  # type: ignore[type-var]


def learned_among(paths: Collection[str], fixed: Collection[str]) -> list[str]:
    """The paths that ``fixed`` does not name, whole or by their end. Raises for an unknown name."""
    names = [fixed] if isinstance(fixed, str) else list(fixed)

    def is_named(path: str, name: str) -> bool:
        return f".{path}".endswith(f".{name}")

    for name in names:
        if not any(is_named(path, name) for path in paths):
            known = ", ".join(map(repr, paths))
            raise ValueError(f"fixed has {name!r}, but the hyperparameters here are {known}")
    return [path for path in paths if not any(is_named(path, name) for name in names)]

"""Copies of a covariance in which each tensor is replaced: by a clone, a wider one or a slice."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from fastvrf.covariances.base import Constant, Covariance, Product, Scaled, Sum
from fastvrf.covariances.cosine import Cosine
from fastvrf.covariances.gaussian_spectrum import GaussianSpectrum
from fastvrf.covariances.linear import Linear
from fastvrf.covariances.matern import Matern
from fastvrf.covariances.polynomial import Polynomial
from fastvrf.covariances.rbf import RBF
from fastvrf.covariances.spectral_mixture import SpectralMixture

# By the exact types: a subclass may have another formula, and state of its own.
_FORMULAS = (Constant, Cosine, GaussianSpectrum, Linear, Matern, Polynomial, RBF, SpectralMixture)
_PARTS: dict[type, tuple[str, ...]] = {
    Scaled: ("covariance",),
    Sum: ("left", "right"),
    Product: ("left", "right"),
}


def custom_parts(covariance: Any) -> list[Any]:
    """The parts of a covariance that the user wrote."""
    kind = type(covariance)
    if kind in _FORMULAS:
        return []
    if kind not in _PARTS:
        return [covariance]
    return [part for name in _PARTS[kind] for part in custom_parts(getattr(covariance, name))]


def with_parameters(covariance: Any, change: Callable[[str, Tensor], Tensor]) -> Any:
    """A copy with ``change(field's name, tensor)`` for each tensor of the built-in parts."""
    return _rebuilt(covariance, change, lambda part: part)


def with_custom_parts(covariance: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with ``change(part)`` for each part that the user wrote."""
    return _rebuilt(covariance, lambda name, tensor: tensor, change)


def with_tensors(covariance: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy with ``change(tensor)`` for each tensor that can be reached.

    Those of a user's module, dataclass or subclass of ``Covariance`` can, unless the call is being
    compiled. Those that a function reads from its surroundings cannot.
    """

    def custom(part: Any) -> Any:
        return part if torch.compiler.is_compiling() else _copied(part, change, {})

    return _rebuilt(covariance, lambda name, tensor: change(tensor), custom)


def _rebuilt(
    covariance: Any, change: Callable[[str, Tensor], Tensor], custom: Callable[[Any], Any]
) -> Any:
    kind = type(covariance)
    if kind not in _FORMULAS and kind not in _PARTS:
        return custom(covariance)
    fields = {}
    for name, value in vars(covariance).items():
        if name in _PARTS.get(kind, ()):
            fields[name] = _rebuilt(value, change, custom)
        elif isinstance(value, Tensor):
            fields[name] = change(name, value)
    return replace(covariance, **fields) if fields else covariance


def _copied(value: Any, change: Callable[[Tensor], Tensor], done: dict[int, Any]) -> Any:
    """Like ``copy.deepcopy``, which would cut the copies off from the gradients."""
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, Tensor):
        done[id(value)] = change(value)
    elif type(value) in (list, tuple):
        done[id(value)] = type(value)(_copied(item, change, done) for item in value)
    elif type(value) in (dict, OrderedDict):
        items = ((key, _copied(item, change, done)) for key, item in value.items())
        done[id(value)] = type(value)(items)
    elif _keeps_state_in_attributes(value):
        # A parametrized module refuses copy.copy.
        twin = object.__new__(type(value)) if isinstance(value, nn.Module) else copy.copy(value)
        done[id(value)] = twin  # before its attributes, which may refer back to it
        vars(twin).update(_copied(vars(value), change, done))
    return done.get(id(value), value)


def _keeps_state_in_attributes(value: Any) -> bool:
    if isinstance(value, (type, torch.jit.ScriptModule)) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, (nn.Module, Covariance)) or is_dataclass(value)

"""Copies of a covariance in which each tensor is replaced: by a clone, a wider one or a slice."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import is_built_in


def custom_parts(covariance: Any) -> list[Any]:
    """The parts of a covariance that the user wrote."""
    if not is_built_in(covariance):
        return [covariance]
    return [part for name in covariance.PARTS for part in custom_parts(getattr(covariance, name))]


def with_parameters(covariance: Any, change: Callable[[Tensor, int], Tensor]) -> Any:
    """A copy with ``change(tensor, dims)`` for each tensor of the built-in parts.

    ``dims`` is the number of the tensor's dimensions after its tasks.
    """
    return _rebuilt(covariance, change, lambda part: part)


def with_custom_parts(covariance: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with ``change(part)`` for each part that the user wrote."""
    return _rebuilt(covariance, lambda tensor, dims: tensor, change)


def with_tensors(covariance: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy with ``change(tensor)`` for each tensor that can be reached.

    Those of a user's module, dataclass or subclass of ``Covariance`` can, unless the call is being
    compiled. Those that a function reads from its surroundings cannot.
    """

    def custom(part: Any) -> Any:
        return part if torch.compiler.is_compiling() else _copied(part, change, {})

    return _rebuilt(covariance, lambda tensor, dims: change(tensor), custom)


def _rebuilt(
    covariance: Any, change: Callable[[Tensor, int], Tensor], custom: Callable[[Any], Any]
) -> Any:
    """A copy with ``change`` applied to each built-in tensor, and ``custom`` to each other part."""
    if not is_built_in(covariance):
        return custom(covariance)
    fields = {}
    for name, tensor in covariance.tensors().items():
        fields[name] = change(tensor, len(covariance.DIMS[name]))
    for name in covariance.PARTS:
        fields[name] = _rebuilt(getattr(covariance, name), change, custom)
    return replace(cast(Any, covariance), **fields) if fields else covariance


def _copied(value: Any, change: Callable[[Tensor], Tensor], done: dict[int, Any]) -> Any:
    """A deep copy with ``change`` applied to each tensor. ``copy.deepcopy`` would cut gradients."""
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
    """Whether copying the value's ``vars`` copies its state."""
    if isinstance(value, (type, torch.jit.ScriptModule)) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, (nn.Module, Covariance)) or is_dataclass(value)

"""Digests of what a run began with, so that it never resumes over other data, layers or weights."""

import dataclasses
import inspect
from collections.abc import Iterator
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from fastvrf.data.checksums import checksum, tasks_checksum
from fastvrf.data.datasets import DATASETS
from fastvrf.data.episodes import Tasks
from fastvrf.data.generators import seeded
from fastvrf.data.items import DatasetInputs
from fastvrf.methods.method import Method
from fastvrf.nn.pretrained import Pretrained, with_hub_names
from fastvrf.runs.extra_state import packed

Weights = dict[str, Any]  # a state_dict: tensors, and any module's extra state
MAY_CHANGE = ("backend", "device", "dtype", "training")  # between a run's start and its resumption


def data_digests(name: str, tasks: Tasks) -> dict[str, str]:
    """Return the digests of one set of tasks, under keys that an error message can use.

    Of a benchmark they cover only the classes, as its copies may differ in how images were saved.
    Each item of a ``Dataset`` is read, under one seed for its distortions.
    """
    origin = getattr(tasks, "origin", None)
    if origin and origin.dataset in DATASETS:
        classes = getattr(tasks, "split", None), getattr(tasks, "names", None)
        return {f"the split of {name}": checksum(*classes)}
    total = tasks_checksum(tasks)
    digests = {name: total}
    inputs = getattr(tasks, "inputs", None)
    if isinstance(inputs, DatasetInputs):
        with seeded(0):
            for items in inputs.split(32):
                total = checksum(total, items)
        digests[f"an input of {name}"] = total
    return digests


def model_digest(model: Method) -> str:
    """Return a digest of the model's layers, of which are frozen, and of its public numbers."""
    layers = [
        describe_layers(child, name)
        for name, child in model.named_children()
        if name not in model.made_in_training
    ]
    frozen = [not weight.requires_grad for weight in _own_parameters(model.backbone)]
    numbers = {
        name: value if isinstance(value, str) else float(value)
        for name, value in vars(model).items()
        if isinstance(value, Real | str) and not name.startswith("_") and name not in MAY_CHANGE
    }
    return checksum(layers, frozen, sorted(numbers.items()))


def describe_layers(module: nn.Module, path: str = "") -> list[Any]:
    """List each layer's place, class, arguments and shapes of weights.

    An argument at its default is left out, so that one which a new torch adds changes nothing.
    """
    return [
        (
            place,
            type(layer).__name__,
            _arguments(layer),
            [(name, _shape(weight)) for name, weight in layer.named_parameters(recurse=False)],
        )
        for place, layer in _own_layers(module, path)
    ]


def weights_digest(model: Method) -> str:
    """Return a digest of the weights that the model was given, or has made so far."""
    state = model.state_dict(keep_vars=True)
    for name, value in model.given_options.items():
        if isinstance(value, nn.Module) and not model.is_built:  # it is not yet a child
            state |= value.state_dict(prefix=f"{name}.", keep_vars=True)
    state = {name: x for name, x in state.items() if not nn.parameter.is_lazy(x)}
    return kept_weights_digest(model, with_hub_names(model, state))


def kept_weights_digest(model: Method, weights: Weights) -> str:
    """Return a digest of weights as a run stores them, less the parts that training makes."""
    names = sorted(name for name in weights if name.split(".")[0] not in model.made_in_training)
    tensors, header = packed({name: weights[name] for name in names})
    return checksum(list(tensors), *tensors.values(), header)


def _own_layers(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    """Yield all layers but those inside a pretrained model, which vary with transformers."""
    yield path, module
    if not isinstance(module, Pretrained):
        for name, child in module.named_children():
            yield from _own_layers(child, f"{path}.{name}")


def _own_parameters(module: nn.Module) -> Iterator[Tensor]:
    for _, layer in _own_layers(module, ""):
        yield from layer.parameters(recurse=False)


def _shape(weight: Tensor) -> list[int] | None:
    return None if nn.parameter.is_lazy(weight) else list(weight.shape)


def _arguments(layer: nn.Module) -> list[tuple[str, Any]]:
    """List the constructor's arguments that the layer keeps as attributes, unless at default."""
    found = []
    if isinstance(layer, Pretrained) and layer.dtype != torch.float32:  # no weight shows it
        found.append(("dtype", str(layer.dtype)))
    for name, parameter in inspect.signature(type(layer).__init__).parameters.items():
        if name in vars(layer) and name not in MAY_CHANGE:
            value = _plain(vars(layer)[name])
            if value != _plain(parameter.default):
                found.append((name, value))
    return sorted(found)


def _plain(value: Any) -> Any:
    """Reduce a value to numbers and strings in lists. Any other object stands as its name."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, Tensor):
        return checksum(value)
    if isinstance(value, tuple | list):
        return [_plain(part) for part in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):  # such as a covariance
        parts = [getattr(value, entry.name) for entry in dataclasses.fields(value)]
        return [type(value).__name__, *_plain(parts)]
    return getattr(value, "__name__", type(value).__name__)

"""What a model's features depend on, as checksums, so that stale features are never scored.

They are of values. So they notice a write that autograd misses, such as one through ``.data``, and
they stay the same when the model moves to another device or loads the weights that it had.
"""

from collections.abc import Iterator
from itertools import chain
from numbers import Real
from types import BuiltinFunctionType, FunctionType

import torch
from torch import Tensor, nn

from fastvrf.data.checksums import checksum
from fastvrf.methods.method import Method

Fingerprint = dict[str, str]  # a checksum for each layer, tensor and setting, by its path

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))  # such as the mode and the hooks
_SIMPLE = Real | str | torch.dtype | FunctionType | BuiltinFunctionType | None


def fingerprint(model: Method) -> Fingerprint:
    """Describe all in a built model that ``features_of`` may read."""
    kind = type(model)
    found = {
        "encode": checksum(kind.encode, kind.features_of),
        "is_transductive": checksum(model.is_transductive),
    }
    for path, layer in _embedding_layers(model):
        found[path or "class"] = checksum(type(layer))
        prefix = f"{path}." if path else ""
        weights = chain(layer.named_parameters(recurse=False), layer.named_buffers(recurse=False))
        for name, value in chain(weights, vars(layer).items()):
            if nn.parameter.is_lazy(value) or name in _OF_EVERY_MODULE:
                continue
            if isinstance(value, Tensor):
                found[prefix + name] = checksum(value.dtype, value.shape, value.to_dense())
            elif _is_setting(value):
                found[prefix + name] = checksum(value)
    return found


def differences(first: Fingerprint, second: Fingerprint) -> list[str]:
    """Return the paths of whatever differs between two fingerprints, or is in only one."""
    return [path for path in first | second if first.get(path) != second.get(path)]


def _embedding_layers(model: Method) -> Iterator[tuple[str, nn.Module]]:
    """Yield the layers that embed an input. A method with its own ``encode`` might use any."""
    kind = type(model)
    if (kind.encode, kind.features_of) != (Method.encode, Method.features_of):
        yield from model.named_modules()
        return
    yield from model.backbone.named_modules(prefix="backbone")
    if model.standardizer:
        yield "standardizer", model.standardizer


def _is_setting(value: object) -> bool:
    """Return whether a value is a number, a name or a function, or a collection of such."""
    if isinstance(value, dict):
        return all(map(_is_setting, value.items()))
    if isinstance(value, tuple | list):
        return all(map(_is_setting, value))
    return isinstance(value, _SIMPLE)

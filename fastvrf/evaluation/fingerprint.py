"""What a model's features depend on, as checksums, so that stale features are never scored.

They are of values. So they notice a write that autograd misses, such as one through ``.data``, and
they stay the same when the model moves to another device or loads the weights that it had.
"""

import io
import pickle
import weakref
import zlib
from collections.abc import Iterator
from itertools import chain
from numbers import Real
from types import CodeType, FunctionType

import torch
from torch import Tensor, nn

from fastvrf.data.checksums import checksum
from fastvrf.methods.method import Method

Fingerprint = dict[str, str]  # a checksum for each layer, tensor and setting, by its path

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))  # such as the mode and the hooks


def fingerprint(model: Method) -> Fingerprint:
    """Describe all in a built model that ``features_of`` may read."""
    kind = type(model)
    layers = set(model.modules())
    found = {
        "encode": checksum(kind.encode, kind.features_of),
        "is_transductive": checksum(model.is_transductive),
    }
    for path, layer in _embedding_layers(model):
        found[path or "class"] = checksum(type(layer))
        prefix = f"{path}." if path else ""
        weights = chain(layer.named_parameters(recurse=False), layer.named_buffers(recurse=False))
        for name, value in chain(weights, vars(layer).items()):
            if not (nn.parameter.is_lazy(value) or name in _OF_EVERY_MODULE):
                found[prefix + name] = _state_checksum(value, layers)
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


def _state_checksum(value: object, layers: set[nn.Module]) -> str:
    """Return a checksum of all that a pickle of the value would hold. Nothing is ever loaded."""
    if isinstance(value, Real | str | None):
        return checksum(value)
    if isinstance(value, Tensor):
        return checksum(value.dtype, value.shape, value.to_dense())
    written = io.BytesIO()
    try:
        _StatePickler(written, layers).dump(value)
    except Exception:  # it has no pickle, as a handle of a library may not, and equals only itself
        return checksum(id(value))
    return checksum(zlib.crc32(written.getbuffer()))


class _StatePickler(pickle.Pickler):
    """Writes equal bytes for equal values, wherever their tensors lie."""

    def __init__(self, file: io.BytesIO, layers: set[nn.Module]) -> None:
        super().__init__(file)
        self.fast = True  # or it would tell equal parts from shared ones
        self.layers = layers

    def persistent_id(self, value: object) -> object:
        """Return what is written in place of a value, or None to write the value itself."""
        if isinstance(value, Tensor):
            return _state_checksum(value, self.layers)
        if isinstance(value, nn.Module) and value in self.layers:  # it has its own entries
            return repr(type(value))
        if isinstance(value, torch.device | weakref.ref):
            return type(value).__name__
        if isinstance(value, type):  # a local class has no pickle
            return repr(value)
        if isinstance(value, set | frozenset):
            return sorted(_state_checksum(part, self.layers) for part in value)
        if isinstance(value, FunctionType):  # all lambdas have one name
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, captured
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        return None

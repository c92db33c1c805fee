"""Users' inputs, targets and labels as tasks keep them: checked once, and gathered by row."""

import re
import zlib
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.episodes import Embed, floats, read_vectors
from fastvrf.data.items import DatasetInputs
from fastvrf.data.numbers import as_tensor, reals_in_float32, require_float32_holds
from fastvrf.errors import InputError

Inputs = Tensor | DatasetInputs


def count_inputs(inputs: Any) -> int:
    if not hasattr(inputs, "__getitem__") or not hasattr(inputs, "__len__") or not len(inputs):
        raise InputError("inputs must be a tensor, an array or a map-style Dataset, and not empty")
    return len(inputs)


def as_inputs(inputs: Any, label_size: int = 1, groups: Tensor | None = None) -> Inputs:
    """A tensor, or a reader of items, which may come with labels of this many numbers."""
    if not hasattr(inputs, "__array__"):
        return DatasetInputs(inputs, label_size, groups)
    given = as_tensor("inputs", inputs)
    tensor = reals_in_float32("inputs", given)
    require_float32_holds("inputs", given, groups=groups)
    return read_vectors(tensor[:, None] if tensor.ndim == 1 else tensor)


def as_targets(targets: Any, count: int, groups: Tensor | None = None) -> Tensor:
    """``[count, C]``, in float32 on the host."""
    given = as_tensor("targets", targets).cpu().double()
    if given.ndim not in (1, 2) or len(given) != count or not given.numel():
        raise InputError(
            f"targets has shape {list(given.shape)}; it must be [{count}] or [{count}, C], with a "
            "row for each input"
        )
    tensor = reals_in_float32("targets", given)
    require_float32_holds("targets", given, groups=groups)
    return tensor.reshape(count, -1)


def group_rows(name: str, labels: Any, count: int) -> tuple[list[str], Tensor, Tensor]:
    """The distinct labels in order, how many rows each has, and the rows label after label."""
    labels = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{name} has shape {list(labels.shape)}; it must be [{count}], with one for each input"
        )
    if labels.dtype.kind == "O":  # as pandas keeps strings
        if missing := [row for row, x in enumerate(labels.flat) if not isinstance(x, str | int)]:
            raise InputError(f"{name}[{missing[0]}] is neither a whole number nor a string")
        labels = labels.astype(str)
    texts = np.array(label_names(labels, name))
    _, first, numbers, counts = np.unique(labels.ravel(), True, True, True)
    order = numbers.argsort(kind="stable")
    return texts[first].tolist(), torch.from_numpy(counts), torch.from_numpy(order)


def label_names(labels: np.ndarray, name: str) -> list[str]:
    labels = labels.ravel()
    if labels.dtype.kind == "S":
        return [label.decode(errors="backslashreplace") for label in labels.tolist()]
    if labels.dtype.kind == "f" and all(label.is_integer() for label in labels.tolist()):
        return [str(int(label)) for label in labels.tolist()]
    if labels.dtype.kind not in "biuU":
        raise InputError(f"{name} must name classes or groups, by whole numbers or strings")
    return [str(label) for label in labels.tolist()]


def digest(*parts: Any) -> str:
    """Of tensors and of whatever has a ``repr`` that lasts from one process to the next."""
    total = 0
    for part in parts:
        if isinstance(part, Tensor):
            for rows in torch.atleast_1d(part.detach()).split(256):
                values = rows.float() if rows.is_floating_point() else rows  # NumPy lacks bfloat16
                total = zlib.crc32(values.cpu().numpy().tobytes(), total)
        else:
            total = zlib.crc32(re.sub(r" at 0x\w+", "", repr(part)).encode(), total)
    return f"{total:08x}"


def digest_of(tasks: Any) -> str:
    """Tells tasks from others. Each of our kinds says what decides the tasks that a seed draws."""
    return digest(type(tasks).__name__, *getattr(tasks, "_identity", ()))


def embed_all(embed: Embed, inputs: Inputs) -> Tensor:
    """In batches whose activations stay in a CPU's cache, or in a small GPU's memory."""
    most, values = (32, 2**19) if inputs.device.type == "cpu" else (1024, 2**24)
    batch = max(1, min(most, values // inputs.shape[1:].numel()))
    parts = (embed(floats(part)) for part in inputs.split(batch))
    first = next(parts)
    features = first.new_empty(len(inputs), *first.shape[1:])
    for start, part in zip(range(0, len(inputs), batch), chain([first], parts), strict=True):
        features[start : start + batch] = part
    return features

"""Users' inputs, targets and labels as tasks keep them: checked once, and gathered by row."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.episodes import Embed, floats, read_vectors
from fastvrf.errors import InputError


class DatasetInputs:
    """A map-style ``Dataset``, with the few methods of a tensor that tasks call."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        first = self._item(0)
        self.shape, self.device = torch.Size([len(dataset), *first.shape]), first.device

    def __len__(self) -> int:
        return self.shape[0]

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        items = {row: self._item(row) for row in rows.unique().tolist()}
        for row, item in items.items():
            if item.shape != self.shape[1:]:
                raise InputError(
                    f"inputs[{row}] has shape {list(item.shape)}, but inputs[0] has "
                    f"{list(self.shape[1:])}; all must have one shape"
                )
        return torch.stack([items[row] for row in rows.tolist()])

    def split(self, size: int) -> Iterator[Tensor]:
        return (self.index_select(0, rows) for rows in torch.arange(len(self)).split(size))

    def _item(self, row: int) -> Tensor:
        item = self.dataset[row]
        if isinstance(item, tuple | list) and item:
            pair = isinstance(item, tuple) and len(item) == 2
            if np.ndim(item[0]) or (pair and isinstance(item[0], Tensor)):
                item = item[0]  # without its label
            elif pair:
                raise InputError(f"inputs[{row}] may be a point or a pair; make it a tensor")
        return read_vectors(torch.atleast_1d(_numbers(f"inputs[{row}]", item))[None])[0]


Inputs = Tensor | DatasetInputs


def as_inputs(inputs: Any) -> Inputs:
    if not hasattr(inputs, "__getitem__") or not hasattr(inputs, "__len__") or not len(inputs):
        raise InputError("inputs must be a tensor, an array or a map-style Dataset, and not empty")
    if not hasattr(inputs, "__array__"):
        return DatasetInputs(inputs)
    tensor = _numbers("inputs", inputs)
    return read_vectors(tensor[:, None] if tensor.ndim == 1 else tensor)


def as_targets(targets: Any, count: int) -> Tensor:
    """``[count, C]``, in float32 on the host."""
    tensor = _numbers("targets", targets).to("cpu", torch.float32)
    if tensor.ndim not in (1, 2) or len(tensor) != count or not tensor.numel():
        raise InputError(
            f"targets has shape {list(tensor.shape)}; it must be [{count}] or [{count}, C], with a "
            "row for each input"
        )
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
            for rows in part.detach().split(256):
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
    return torch.cat([embed(floats(part)) for part in inputs.split(batch)])


def _numbers(name: str, values: Any) -> Tensor:
    """Reals become float32. Integers stay, since they may be pixels or tokens."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "biuf" or hasattr(values, "getbands"):  # or a PIL image
            raise InputError(f"{name} is a {type(values).__name__}; it must be a tensor of numbers")
        values = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    if values.dtype == torch.bool or values.is_floating_point():
        values = values.detach().float()
        if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
            place = (~values.isfinite()).nonzero()[0].tolist()
            raise InputError(f"{name} holds NaN or infinity at {place}, in float32")
    return values

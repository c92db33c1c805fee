"""Users' inputs, targets and labels as tasks keep them: checked once, and gathered by row."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.episodes import Embed
from fastvrf.data.items import DatasetInputs
from fastvrf.data.numbers import as_tensor, require_float32_holds, round_reals_to_float32
from fastvrf.data.tensors import byte_vectors_to_float, scale_byte_images
from fastvrf.errors import InputError

TaskInputs = Tensor | DatasetInputs

# The most inputs, and the most values, to embed at once. A batch's activations then stay in a CPU's
# cache, or in a small GPU's memory.
CPU_BATCH_LIMITS = (32, 2**19)
GPU_BATCH_LIMITS = (1024, 2**24)


def count_inputs(inputs: Any) -> int:
    """Return the number of a user's inputs, which must be indexable and not empty."""
    if not hasattr(inputs, "__getitem__") or not hasattr(inputs, "__len__") or not len(inputs):
        raise InputError("inputs must be a tensor, an array or a map-style Dataset, and not empty")
    return len(inputs)


def as_inputs(inputs: Any, label_size: int = 1, groups: Tensor | None = None) -> TaskInputs:
    """Check a user's inputs, and return a tensor for an array, or else a reader of their items.

    Args:
        inputs: a tensor, an array, a list or a map-style ``Dataset``.
        label_size: how many numbers a label has, if the items come with labels.
        groups: each input's group number, in regression.
    """
    if not hasattr(inputs, "__array__"):
        return DatasetInputs(inputs, label_size, groups)
    given = as_tensor("inputs", inputs)
    tensor = round_reals_to_float32("inputs", given)
    require_float32_holds("inputs", given, groups=groups)
    if tensor.ndim == 1:
        tensor = tensor[:, None]
    return byte_vectors_to_float(tensor)


def as_targets(targets: Any, count: int, groups: Tensor | None = None) -> Tensor:
    """Check a user's regression targets, and return them as float32 ``[count, C]`` on the host."""
    given = as_tensor("targets", targets).cpu().double()
    if given.ndim not in (1, 2) or len(given) != count or not given.numel():
        raise InputError(
            f"targets has shape {list(given.shape)}; it must be [{count}] or [{count}, C], with a "
            "row for each input"
        )
    tensor = round_reals_to_float32("targets", given)
    require_float32_holds("targets", given, groups=groups)
    return tensor.reshape(count, -1)


def group_rows(name: str, labels: Any, count: int) -> tuple[list[str], Tensor, Tensor]:
    """Group rows by their labels.

    Args:
        name: the argument that gave the labels, for messages.
        labels: a whole number or a string for each row.
        count: the number of rows.

    Returns:
        The names of the distinct labels in sorted order, how many rows each has, and the indices
        of all rows, label after label.
    """
    labels = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{name} has shape {list(labels.shape)}; it must be [{count}], with one for each input"
        )
    if labels.dtype.kind == "O":  # as pandas keeps strings
        for row, label in enumerate(labels.flat):
            if not isinstance(label, str | int):
                raise InputError(f"{name}[{row}] is neither a whole number nor a string")
        labels = labels.astype(str)
    row_names = np.array(label_names(labels, name))
    _, first_rows, row_groups, counts = np.unique(
        labels.ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    order = row_groups.argsort(kind="stable")
    return row_names[first_rows].tolist(), torch.from_numpy(counts), torch.from_numpy(order)


def label_names(labels: np.ndarray, name: str) -> list[str]:
    """Write each label as a string. Refuse any but whole numbers, booleans and strings."""
    values = labels.ravel().tolist()
    kind = labels.dtype.kind
    if kind == "S":
        return [label.decode(errors="backslashreplace") for label in values]
    if kind == "f" and all(label.is_integer() for label in values):
        return [str(int(label)) for label in values]
    if kind not in "biuU":
        raise InputError(f"{name} must name classes or groups, by whole numbers or strings")
    return [str(label) for label in values]


def embed_all(embed: Embed, inputs: TaskInputs) -> Tensor:
    """Compute the features of every stored input, a batch at a time."""
    max_inputs, max_values = CPU_BATCH_LIMITS if inputs.device.type == "cpu" else GPU_BATCH_LIMITS
    batch_size = max(1, min(max_inputs, max_values // inputs.shape[1:].numel()))
    batches = (embed(scale_byte_images(batch)) for batch in inputs.split(batch_size))
    first = next(batches)
    features = first.new_empty(len(inputs), *first.shape[1:])
    starts = range(0, len(inputs), batch_size)
    for start, batch in zip(starts, chain([first], batches), strict=True):
        features[start : start + batch_size] = batch
    return features

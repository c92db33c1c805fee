"""Inputs that are read an item at a time: a map-style ``Dataset``, or a list."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf._legacy import dataset_inputs as legacy
from fastvrf.data.generators import seeded
from fastvrf.data.numbers import as_tensor, require_float32_holds, round_reals_to_float32
from fastvrf.data.tensors import byte_vectors_to_float
from fastvrf.errors import InputError

SAMPLED_ITEMS = 64  # that stand for all, in the check that float32 can hold them


class DatasetInputs:
    """A map-style ``Dataset``, with the few methods of a tensor that tasks call.

    Args:
        dataset: its items are inputs, or pairs of an input and its label.
        label_size: how many numbers a label has.
        groups: each item's group number, in regression.
    """

    def __init__(self, dataset: Any, label_size: int = 1, groups: Tensor | None = None) -> None:
        self.dataset = dataset
        self.label_size = label_size
        with seeded(0):
            first = round_reals_to_float32("inputs[0]", self._read_unrounded(0))
            self.shape = torch.Size([len(dataset), *first.shape])
            self.device = first.device
            sample = self._read_sample()
        if any(item.dtype == torch.float64 for item in sample):
            require_float32_holds("inputs", torch.stack([item.double() for item in sample]))
            if groups is not None:
                self._require_float32_holds_within(groups)

    @cached_property
    def dtype(self) -> torch.dtype:
        """The first item's dtype, or float32 if it has whole numbers where others have reals."""
        with seeded(0):
            sample = self._read_sample()
        dtypes = [round_reals_to_float32("inputs", item[:0]).dtype for item in sample]
        if torch.float32 in dtypes and dtypes[0] != torch.uint8:
            return torch.float32
        return dtypes[0]

    def __len__(self) -> int:
        return self.shape[0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled reader."""
        vars(self).update(legacy.upgraded_pickle(state))

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        """Stack the inputs at these indices, reading each item once. ``dim`` must be 0."""
        items = {row: self._read(row) for row in rows.unique().tolist()}
        return torch.stack([items[row] for row in rows.tolist()])

    def split(self, size: int) -> Iterator[Tensor]:
        """Read all inputs in order, in batches of this size."""
        return (self.index_select(0, rows) for rows in torch.arange(len(self)).split(size))

    def _require_float32_holds_within(self, groups: Tensor) -> None:
        """Refuse inputs whose variation within a group float32 would lose.

        It reads the first groups' items, since no two of an even sample may share a group.
        """
        rows = groups.argsort(stable=True)[:SAMPLED_ITEMS]
        with seeded(0):
            items = [self._read_unrounded(row).double() for row in rows.tolist()]
        if all(item.shape == self.shape[1:] for item in items):  # any other is refused when read
            require_float32_holds("inputs", torch.stack(items), groups=groups[rows])

    def _read_sample(self) -> list[Tensor]:
        """Read evenly spaced inputs of the first one's shape, in their own dtypes.

        Of a ``Dataset`` whose first input is not float64, only that one is read.
        """
        first = self._read_unrounded(0)
        if first.dtype != torch.float64 and not isinstance(self.dataset, list | tuple):
            return [first]
        rows = np.linspace(0, len(self) - 1, min(len(self), SAMPLED_ITEMS)).round().astype(int)
        items = [first, *map(self._read_unrounded, rows[1:].tolist())]
        return [item for item in items if item.shape == first.shape]

    def _read(self, row: int) -> Tensor:
        """Read one input in the common dtype. Refuse it if its shape or dtype does not fit."""
        name = f"inputs[{row}]"
        item = round_reals_to_float32(name, self._read_unrounded(row))
        if item.shape != self.shape[1:]:
            raise InputError(
                f"{name} has shape {list(item.shape)}, but inputs[0] has "
                f"{list(self.shape[1:])}; all must have one shape"
            )
        if item.dtype == self.dtype:
            return item
        if torch.uint8 in (item.dtype, self.dtype) or not torch.can_cast(item.dtype, self.dtype):
            raise InputError(
                f"{name} is {item.dtype}, but inputs[0] is {self.dtype}; all must have one dtype"
            )
        return item.to(torch.promote_types(item.dtype, self.dtype))

    def _read_unrounded(self, row: int) -> Tensor:
        """Read one item's input as a tensor, without its label, and without rounding its reals."""
        name = f"inputs[{row}]"
        item = self.dataset[row]
        if isinstance(item, tuple | list) and item and self._has_label(name, item):
            item = item[0]
        return byte_vectors_to_float(torch.atleast_1d(as_tensor(name, item)), batch_dims=0)

    def _has_label(self, name: str, item: tuple[Any, ...] | list[Any]) -> bool:
        """Tell whether an item is an input followed by its label, and not one input as a whole.

        Raises:
            InputError: if it could be either.
        """
        first, *rest = item
        is_tuple = isinstance(item, tuple)
        is_pair = len(item) == 2
        first_is_array = isinstance(first, Tensor | np.ndarray)
        first_shape = _nested_shape(first)
        if not is_tuple and not first_shape:
            return False  # a list of numbers
        other_shapes = [_nested_shape(part) for part in rest]
        if first_shape and not any(other_shapes):  # scalars follow: a label, a weight or the like
            return bool(rest) or (is_tuple and first_is_array)

        parts_are_alike = all(shape == first_shape for shape in other_shapes)
        if is_tuple and is_pair:
            could_be_label = not parts_are_alike or np.prod(other_shapes[0]) == self.label_size
            if could_be_label and (first_is_array or first_shape):
                return True
        elif is_tuple:
            could_be_columns = first_is_array and rest  # of a TensorDataset
            if parts_are_alike and not could_be_columns:
                return False
        else:
            could_be_pair = first_is_array and is_pair and not isinstance(self.dataset, list)
            if parts_are_alike and not could_be_pair:
                return False
        raise InputError(
            f"{name} is a {type(item).__name__} of {len(item)} parts, which may be one input or "
            "an input and its label; make it one tensor, or a tuple (tensor, label)"
        )


def _nested_shape(part: Any) -> tuple[int, ...]:
    """Return the shape of an array, or of nested lists by their first parts; () for a scalar."""
    if isinstance(part, tuple | list):
        return (len(part), *_nested_shape(part[0])) if part else (0,)
    return tuple(getattr(part, "shape", ()))

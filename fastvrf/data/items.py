"""Inputs that are read an item at a time: a map-style ``Dataset``, or a list."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.episodes import read_vectors
from fastvrf.data.generators import seeded
from fastvrf.data.numbers import as_tensor, reals_in_float32, require_float32_holds
from fastvrf.errors import InputError

SAMPLED_ITEMS = 64  # that stand for all, in the check that float32 can hold them


class DatasetInputs:
    """A map-style ``Dataset``, with the few methods of a tensor that tasks call.

    Args:
        dataset: its items are inputs, or pairs of an input and its label.
        label_size: how many numbers a label has.
        groups: each item's group number, in regression.
    """

    label_size = 1

    def __init__(self, dataset: Any, label_size: int = 1, groups: Tensor | None = None) -> None:
        self.dataset, self.label_size = dataset, label_size
        with seeded(0):
            first = reals_in_float32("inputs[0]", self._unrounded(0))
            self.shape, self.device = torch.Size([len(dataset), *first.shape]), first.device
            sample = self._sample()
        if any(item.dtype == torch.float64 for item in sample):
            require_float32_holds("inputs", torch.stack([item.double() for item in sample]))
            if groups is not None:
                self._require_float32_holds_within(groups)

    @cached_property
    def dtype(self) -> torch.dtype:
        """The first item's, or float32 if it has whole numbers where others have reals."""
        with seeded(0):
            dtypes = [reals_in_float32("inputs", item[:0]).dtype for item in self._sample()]
        return torch.float32 if torch.float32 in dtypes and dtypes[0] != torch.uint8 else dtypes[0]

    def __len__(self) -> int:
        return self.shape[0]

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        items = {row: self._item(row) for row in rows.unique().tolist()}
        return torch.stack([items[row] for row in rows.tolist()])

    def split(self, size: int) -> Iterator[Tensor]:
        return (self.index_select(0, rows) for rows in torch.arange(len(self)).split(size))

    def _require_float32_holds_within(self, groups: Tensor) -> None:
        """Judge by the items of the first groups, since those from all over may share none."""
        rows = groups.argsort(stable=True)[:SAMPLED_ITEMS]
        with seeded(0):
            items = [self._unrounded(row).double() for row in rows.tolist()]
        if all(item.shape == self.shape[1:] for item in items):  # any other is refused when read
            require_float32_holds("inputs", torch.stack(items), groups=groups[rows])

    def _sample(self) -> list[Tensor]:
        """Items from all over, before rounding; of a ``Dataset`` that needs none, the first."""
        first = self._unrounded(0)
        if first.dtype != torch.float64 and not isinstance(self.dataset, list | tuple):
            return [first]
        rows = np.linspace(0, len(self) - 1, min(len(self), SAMPLED_ITEMS)).round().astype(int)
        items = [first, *map(self._unrounded, rows[1:].tolist())]
        return [item for item in items if item.shape == first.shape]

    def _item(self, row: int) -> Tensor:
        name = f"inputs[{row}]"
        item = reals_in_float32(name, self._unrounded(row))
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

    def _unrounded(self, row: int) -> Tensor:
        name, item = f"inputs[{row}]", self.dataset[row]
        if isinstance(item, tuple | list) and item and self._has_label(name, item):
            item = item[0]
        return read_vectors(torch.atleast_1d(as_tensor(name, item))[None])[0]

    def _has_label(self, name: str, item: Any) -> bool:
        """Whether the input is the item's first part, or the whole. Raises if that is unclear."""
        first, *rest = item
        is_tuple, is_array = isinstance(item, tuple), isinstance(first, Tensor | np.ndarray)
        if not is_tuple and not _shape(first):
            return False  # a list of numbers
        shapes = [_shape(part) for part in rest]
        if _shape(first) and not any(shapes):  # with labels, weights or the like
            return bool(rest) or (is_tuple and is_array)
        alike = all(shape == _shape(first) for shape in shapes)
        if is_tuple and len(item) == 2:
            could_be_label = not alike or np.prod(shapes[0]) == self.label_size
            if could_be_label and (is_array or _shape(first)):
                return True
        elif is_tuple:
            if alike and not (is_array and rest):  # or they may be a TensorDataset's columns
                return False
        elif alike and not (is_array and len(item) == 2 and not isinstance(self.dataset, list)):
            return False
        raise InputError(
            f"{name} is a {type(item).__name__} of {len(item)} parts, which may be one input or "
            "an input and its label; make it one tensor, or a tuple (tensor, label)"
        )


def _shape(part: Any) -> tuple[int, ...]:
    """The shape of an array, or of nested lists by their first parts; empty for anything else."""
    if isinstance(part, tuple | list):
        return (len(part), *_shape(part[0])) if part else (0,)
    return tuple(getattr(part, "shape", ()))

"""Tasks drawn from stored examples: chosen on the host, and gathered where the inputs lie."""

import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fastvrf.data import choice
from fastvrf.data.augment import Augmentation
from fastvrf.data.episodes import SPLITS, Embed, Episode, TaskShape, require_one_way
from fastvrf.data.generators import indexed_uniforms
from fastvrf.data.inputs import (
    TaskInputs,
    as_inputs,
    as_targets,
    count_inputs,
    embed_all,
    group_rows,
)
from fastvrf.data.tensors import scale_byte_images, to_device_async
from fastvrf.errors import InputError, named

# The first random stream of each; a split adds its own number.
_CHOICE, _AUGMENT, _LABELED = range(0, 3 * len(SPLITS), len(SPLITS))
# Up to this many groups, a task draws a key for each. That covers every benchmark, and their
# published scores are of those episodes, so it must never change.
MOST_KEYS = 4200
KEYS_AT_ONCE = 2**16


class _Extent(NamedTuple):
    """What follows from the groups' sizes, so that no draw has to go through them all."""

    smallest: int
    largest: int
    starts: Tensor  # each group's first place in the order
    ends: Tensor


class _GroupedTasks:
    """Examples in named groups, of which a task takes ``way``."""

    _kind: str  # of group
    split = "train"
    names: list[str]
    counts: Tensor  # [groups], on the host
    inputs: TaskInputs  # [examples, *input]; bytes stand for 0 to 1
    order: Tensor | None = None  # their rows, group after group; None if they lie so already
    augmentation: Augmentation | None = None
    test_queries = 15
    most_keys: float = MOST_KEYS

    def __repr__(self) -> str:
        sizes = f"{len(self.inputs):,} examples of shape {list(self.inputs.shape[1:])}"
        return f"<{type(self).__name__}: {sizes}, with {len(self.names):,} {self._kind} names>"

    def most_queries(self, shot: int) -> int:
        return self._extent.smallest - shot

    def check(self, shape: TaskShape) -> None:
        if shape.queries > self.most_queries(shape.shot):
            smallest = int(self.counts.argmin())
            needed = shape.shot + shape.queries
            few = int((self.counts < needed).sum())
            raise InputError(
                f"{self._kind} {self.names[smallest]} has {int(self.counts[smallest])} examples, "
                f"but {named('shot', shape.shot)} and {named('queries', shape.queries)} need "
                f"{needed}{f', which {few:,} of them lack' if few > 1 else ''}"
            )

    def embedded(self, embed: Embed) -> Self:
        tasks = copy.copy(self)
        tasks.inputs = embed_all(embed, self.inputs)
        tasks.augmentation = None
        return tasks

    @property
    def _identity(self) -> tuple[Any, ...]:
        """What decides the tasks, less a ``Dataset``'s inputs, which may be distorted at random."""
        inputs = self.inputs if isinstance(self.inputs, Tensor) else None
        return self.split, self.names, self.counts, self.order, inputs

    def _uniforms(self, stream: int, seed: int, indices: range, count: int) -> Tensor:
        return indexed_uniforms(seed, stream + SPLITS.index(self.split), indices, count)

    def _gather(self, places: Tensor, seed: int, indices: range, augment: bool) -> Tensor:
        """Fetch the inputs at these places in the order, and augment them if asked to."""
        rows = self._rows(places)
        device = self.inputs.device
        x = scale_byte_images(self.inputs.index_select(0, to_device_async(rows.flatten(), device)))
        if augment and self.augmentation is not None:
            each, apply = self.augmentation
            numbers = self._uniforms(_AUGMENT, seed, indices, rows.shape[1] * each)
            x = apply(x, to_device_async(numbers.float(), device).view(len(x), each))
        return x.unflatten(0, rows.shape)

    def _rows(self, places: Tensor) -> Tensor:
        """Convert places in the order by group to indices of the stored inputs."""
        return places if self.order is None else self.order[places]

    @cached_property
    def _extent(self) -> _Extent:
        """The smallest and the largest group's sizes, and where each group starts and ends."""
        ends = self.counts.cumsum(0)
        return _Extent(int(self.counts.min()), int(self.counts.max()), ends - self.counts, ends)

    def _choose(self, shape: TaskShape, seed: int, indices: range) -> Tensor:
        """Draw places in the order, ``[T, points]``, of which the p-th is of group p mod way."""
        largest = self._extent.largest
        needed = shape.shot + shape.queries
        by_keys = largest <= max(32, needed**2 // 8)  # keys cost `largest`, and ranks `needed`²
        each = largest if by_keys else needed
        chosen, numbers = self._choose_groups(shape.way, shape.way * each, seed, indices)
        numbers = numbers.unflatten(1, (shape.way, each))
        counts = self.counts[chosen, None]
        if by_keys:
            absent = torch.arange(largest) >= counts
            examples = choice.by_keys(numbers + absent, needed)
        else:
            examples = choice.by_ranks(numbers, counts)
        return (self._extent.starts[chosen, None] + examples).mT.flatten(1)

    def _choose_groups(
        self, way: int, spare: int, seed: int, indices: range
    ) -> tuple[Tensor, Tensor]:
        """Draw each task's groups, ``[T, way]``, and its next random numbers, ``[T, spare]``."""
        groups = len(self.names)
        if groups > self.most_keys:
            numbers = self._uniforms(_CHOICE, seed, indices, way + spare)
            return choice.by_swaps(numbers[:, :way], groups), numbers[:, way:]
        chosen = torch.empty(len(indices), way, dtype=torch.int64)
        rest = torch.empty(len(indices), spare, dtype=torch.float64)
        batch = max(1, KEYS_AT_ONCE // groups)
        for first in range(0, len(indices), batch):
            part = slice(first, first + batch)
            numbers = self._uniforms(_CHOICE, seed, indices[part], groups + spare)
            chosen[part] = choice.by_keys(numbers[:, :groups], way)
            rest[part] = numbers[:, groups:]
        return chosen, rest


class ClassTasks(_GroupedTasks):
    """Few-shot classification: a task is ``way`` classes, with a few examples of each.

    Args:
        inputs: a tensor or an array ``[N, *input]``, or a map-style ``Dataset`` of tensors or of
            ``(tensor, label)`` pairs, which is read as it is needed. ``uint8`` images mean 0 to 1.
        labels: the class of each input, ``[N]``: whole numbers or strings.

    Example:
        >>> tasks = ClassTasks(torch.randn(200, 8), torch.arange(200) % 10)
        >>> tasks.sample(TaskShape(way=5, shot=1, queries=3), 0, range(4)).query_x.shape
        torch.Size([4, 15, 8])
    """

    _kind = "class"
    _numbered_by_split = False  # a class number may mean another class in another split

    def __init__(self, inputs: Any, labels: Any) -> None:
        count = count_inputs(inputs)
        self.inputs = as_inputs(inputs)
        self.names, self.counts, self.order = group_rows("labels", labels, count)

    @classmethod
    def _in_order(
        cls,
        split: str,
        names: list[str],
        counts: Tensor,
        inputs: Tensor,
        augmentation: Augmentation | None = None,
    ) -> Self:
        """Make tasks from inputs that lie class after class."""
        tasks = cls.__new__(cls)
        tasks.split = split
        tasks.names = names
        tasks.counts = counts
        tasks.inputs = inputs
        tasks.augmentation = augmentation
        return tasks

    def check(self, shape: TaskShape) -> None:
        if not 2 <= shape.way <= len(self.names):
            holder = f"the {self.split} split has" if self.order is None else "the tasks have"
            raise InputError(
                f"{named('way')} is {shape.way}, but {holder} {len(self.names)} classes; "
                f"it must be from 2 to {len(self.names)}"
            )
        super().check(shape)

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        """Draw the tasks with these consecutive indices. Each depends on its index and the seed."""
        device = self.inputs.device
        tasks = len(indices)
        x = self._gather(self._choose(shape, seed, indices), seed, indices, augment)
        support_x, query_x = x.tensor_split([shape.way * shape.shot], 1)
        support_y = torch.eye(shape.way, device=device).repeat(shape.shot, 1)
        query_y = torch.arange(shape.way, device=device).repeat(shape.queries)
        return Episode(
            support_x, support_y.expand(tasks, -1, -1), query_x, query_y.expand(tasks, -1)
        )

    def labeled(
        self, count: int, seed: int, indices: range, augment: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Draw examples uniformly, ``[T, count, *input]``, with their classes' places in names."""
        places = (len(self.inputs) * self._uniforms(_LABELED, seed, indices, count)).long()
        labels = torch.bucketize(places, self._extent.ends, right=True)
        return self._gather(places, seed, indices, augment), to_device_async(
            labels, self.inputs.device
        )


class RegressionTasks(_GroupedTasks):
    """Few-shot regression: a task is a few rows of one group, such as one assay or one function.

    Args:
        inputs: a tensor or an array ``[N, *input]``, or a map-style ``Dataset`` of tensors or of
            ``(tensor, target)`` pairs, which is read as it is needed. ``uint8`` images mean 0 to 1.
        targets: the regression targets, ``[N]`` or ``[N, C]``.
        groups: the task of each row, ``[N]``: whole numbers or strings.

    Example:
        >>> tasks = RegressionTasks(torch.randn(200, 8), torch.randn(200), torch.arange(200) % 10)
        >>> tasks.sample(TaskShape(way=1, shot=5, queries=3), 0, range(4)).query_y.shape
        torch.Size([4, 3, 1])
    """

    _kind = "group"

    def __init__(self, inputs: Any, targets: Any, groups: Any) -> None:
        count = count_inputs(inputs)
        self.names, self.counts, self.order = group_rows("groups", groups, count)
        numbers = torch.repeat_interleave(self.counts)[self.order.argsort()]  # of each row's group
        self.targets = as_targets(targets, count, numbers)
        self.inputs = as_inputs(inputs, self.targets.shape[1], numbers)

    def check(self, shape: TaskShape) -> None:
        require_one_way(shape, "the data set")
        super().check(shape)

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        """Draw the tasks with these consecutive indices. Each depends on its index and the seed."""
        places = self._choose(shape, seed, indices)
        x = self._gather(places, seed, indices, augment)
        y = to_device_async(self.targets[self._rows(places)], x.device)
        return Episode(
            x[:, : shape.shot], y[:, : shape.shot], x[:, shape.shot :], y[:, shape.shot :]
        )

    @property
    def _identity(self) -> tuple[Any, ...]:
        return *super()._identity, self.targets

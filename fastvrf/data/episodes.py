"""Episodes of few-shot tasks, the protocol of the data sets that draw them, and their checks."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from fastvrf.data.tensors import byte_vectors_to_float, scale_byte_images
from fastvrf.errors import InputError, named

SPLITS = ("train", "val", "test")

Embed = Callable[[Tensor], Tensor]  # [N, *input] to [N, d]


class Episode(NamedTuple):
    """A batch of T few-shot tasks, each with n support examples and m queries.

    Attributes:
        support_x: the inputs to learn from, ``[T, n, *input]``.
        support_y: their one-hot or real targets, ``[T, n, C]``.
        query_x: the inputs to predict at, ``[T, m, *input]``.
        query_y: their class numbers, ``[T, m]`` and int64, or real targets, ``[T, m, C]``. If it
            is one-hot, as ``support_y`` is, it stands for class numbers.
    """

    support_x: Tensor
    support_y: Tensor
    query_x: Tensor
    query_y: Tensor


class TaskShape(NamedTuple):
    """The size of a few-shot task.

    Attributes:
        way: the number of classes; 1 for regression.
        shot: the number of support examples of each class.
        queries: the number of queries of each class.
    """

    way: int
    shot: int
    queries: int


class Tasks(Protocol):
    """One split of a data set, on a device, from which episodes are drawn."""

    @property
    def test_queries(self) -> int:
        """How many queries a class has in the data set's protocol of evaluation."""

    def most_queries(self, shot: int) -> int | None:
        """Return how many examples every class has beyond its support, or None if no limit."""

    def check(self, shape: TaskShape) -> None:
        """Raise ``InputError`` unless tasks of this shape can be drawn."""

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        """Draw the tasks with these consecutive indices. Each depends on its index and the seed."""

    def embedded(self, embed: Embed) -> "Tasks":
        """Return the same tasks with features for inputs. A stored input is embedded once."""


def split_episode(x: Tensor, y: Tensor, shape: TaskShape) -> Episode:
    """Cut regression points, ``[T, shot + queries, ...]``, into their support and queries."""
    sizes = [shape.shot, shape.queries]
    support_x, query_x = x.split(sizes, 1)
    support_y, query_y = y.split(sizes, 1)
    return Episode(support_x, support_y, query_x, query_y)


def require_tasks(name: str, tasks: object) -> None:
    """Refuse an argument that lacks the methods of ``Tasks``."""
    if not all(hasattr(tasks, method) for method in ("sample", "check", "embedded")):
        raise TypeError(
            f"{name} is a {type(tasks).__name__}; it must come from load_dataset, ClassTasks or "
            "RegressionTasks"
        )


def require_one_way(shape: TaskShape, dataset: str) -> None:
    """Refuse a task shape with several classes, for a regression data set of this name."""
    if shape.way != 1:
        raise InputError(
            f"{named('way')} is {shape.way}, but {dataset} is regression and has no classes"
        )


def as_episode(name: str, parts: Any) -> Episode:
    """Check a user's four tensors, and return them as an episode that a method can take.

    Bytes in the inputs become floats, and one-hot integers in ``query_y`` become class numbers.
    """
    is_four = isinstance(parts, tuple | list) and len(parts) == 4
    if not is_four or not all(map(torch.is_tensor, parts)):
        raise TypeError(f"{name} is not an Episode of four tensors")
    given = Episode(*parts)
    x, y, query, targets = given
    if not targets.is_floating_point() and is_one_hot(targets) and targets.shape[2:] == y.shape[2:]:
        targets = class_numbers(targets)
    if not _has_consistent_shapes(Episode(x, y, query, targets)):
        shapes = ", ".join(f"{key} {list(part.shape)}" for key, part in given._asdict().items())
        raise InputError(
            f"{name} has {shapes}; they must be [T, n, *input], one-hot or real [T, n, C], "
            "[T, m, *input], and class numbers [T, m] or real [T, m, C], with T = 1 for one task"
        )
    way = y.shape[2]
    if not targets.is_floating_point() and not 0 <= targets.min() <= targets.max() < way:
        raise InputError(f"query_y of {name} must number its classes from 0 to {way - 1}")
    x = scale_byte_images(byte_vectors_to_float(x, batch_dims=2))
    query = scale_byte_images(byte_vectors_to_float(query, batch_dims=2))
    return Episode(x, y, query, targets)


def _has_consistent_shapes(episode: Episode) -> bool:
    """Tell whether an episode's targets match its inputs in shape, and none are empty."""
    x, y, query, targets = episode
    if y.ndim != 3 or not y.is_floating_point() or x.shape[:2] != y.shape[:2]:
        return False
    outputs = y.shape[2:] if targets.is_floating_point() else ()
    return targets.shape == (*query.shape[:2], *outputs) and targets.numel() > 0 and y.numel() > 0


def is_one_hot(y: Tensor) -> bool:
    """Tell whether each target in ``[T, n, C]`` marks one of several classes.

    It waits for the device.
    """
    if y.ndim != 3 or y.shape[2] < 2:
        return False
    is_binary = ((y == 0) | (y == 1)).all()
    return bool(is_binary & (y.sum(-1) == 1).all())


def class_numbers(one_hot: Tensor) -> Tensor:
    """Convert one-hot targets ``[..., C]``, which may be booleans, to class numbers ``[...]``."""
    return one_hot.byte().argmax(-1)


def is_classification(episode: Episode) -> bool:
    """Tell whether an episode's queries have class numbers, or all of its targets are one-hot."""
    _, support_y, _, query_y = episode
    if query_y is not None and not query_y.is_floating_point():
        return True
    return is_one_hot(support_y) and (query_y is None or is_one_hot(query_y))

"""What every data set gives: (seed, index) -> Episode."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError, named

SPLITS = ("train", "val", "test")

Embed = Callable[[Tensor], Tensor]  # [N, *input] to [N, d]


class Episode(NamedTuple):
    """A batch of T tasks.

    Attributes:
        support_x: ``[T, n, *input]``.
        support_y: one-hot or real targets, ``[T, n, C]``.
        query_x: ``[T, m, *input]``.
        query_y: class numbers, ``[T, m]`` and int64, or real targets, ``[T, m, C]``. If it is
            one-hot, as ``support_y`` is, it stands for class numbers.
    """

    support_x: Tensor
    support_y: Tensor
    query_x: Tensor
    query_y: Tensor


class TaskShape(NamedTuple):
    """Classes in a task, and support and query points in each. A regression task has one way."""

    way: int
    shot: int
    queries: int


class Tasks(Protocol):
    """One split of a data set, on a device."""

    @property
    def test_queries(self) -> int:
        """How many queries a class has in the data set's protocol of evaluation."""

    def most_queries(self, shot: int) -> int | None:
        """How many queries every class has left beside its support; None if there is no limit."""

    def check(self, shape: TaskShape) -> None:
        """Raise ``InputError`` unless tasks of this shape can be drawn."""

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        """The tasks with these consecutive indices. Each depends on the seed and its own alone."""

    def embedded(self, embed: Embed) -> "Tasks":
        """The same tasks with features for inputs. A stored input is embedded once."""


def require_tasks(name: str, tasks: object) -> None:
    if not all(hasattr(tasks, method) for method in ("sample", "check", "embedded")):
        raise TypeError(
            f"{name} is a {type(tasks).__name__}; it must come from load_dataset, ClassTasks or "
            "RegressionTasks"
        )


def require_episode(name: str, parts: Any) -> Episode:
    if (
        not isinstance(parts, tuple | list)
        or len(parts) != 4
        or not all(map(torch.is_tensor, parts))
    ):
        raise TypeError(f"{name} is not an Episode of four tensors")
    x, y, query, targets = parts
    if not targets.is_floating_point() and is_one_hot(targets) and targets.shape[2:] == y.shape[2:]:
        targets = class_numbers(targets)
    wanted = (*query.shape[:2], *(y.shape[2:] if targets.is_floating_point() else ()))
    fits = y.ndim == 3 and y.is_floating_point() and x.shape[:2] == y.shape[:2]
    if not fits or targets.shape != wanted or not (targets.numel() and y.numel()):
        shapes = ", ".join(
            f"{key} {list(part.shape)}" for key, part in Episode(*parts)._asdict().items()
        )
        raise InputError(
            f"{name} has {shapes}; they must be [T, n, *input], one-hot or real [T, n, C], "
            "[T, m, *input], and class numbers [T, m] or real [T, m, C], with T = 1 for one task"
        )
    if not targets.is_floating_point() and not 0 <= targets.min() <= targets.max() < y.shape[2]:
        raise InputError(f"query_y of {name} must number its classes from 0 to {y.shape[2] - 1}")
    return Episode(floats(read_vectors(x, 2)), y, floats(read_vectors(query, 2)), targets)


def is_one_hot(y: Tensor) -> bool:
    """Whether targets ``[T, n, C]`` each mark one of several classes. It waits for the device."""
    if y.ndim != 3 or y.shape[2] < 2:
        return False
    return bool(((y == 0) | (y == 1)).all() & (y.sum(-1) == 1).all())


def class_numbers(one_hot: Tensor) -> Tensor:
    return one_hot.byte().argmax(-1)


def holds_classes(episode: Episode) -> bool:
    """Whether its queries have class numbers, or all of its targets are one-hot."""
    _, support_y, _, query_y = episode
    if query_y is not None and not query_y.is_floating_point():
        return True
    return is_one_hot(support_y) and (query_y is None or is_one_hot(query_y))


def read_vectors(inputs: Tensor, leading: int = 1) -> Tensor:
    """Bytes stand for 0 to 1 in images. In vectors, such as fingerprints, they are numbers."""
    return inputs.float() if inputs.dtype == torch.uint8 and inputs.ndim == leading + 1 else inputs


def floats(inputs: Tensor) -> Tensor:
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs


def require_one_way(shape: TaskShape, dataset: str) -> None:
    if shape.way != 1:
        raise InputError(
            f"{named('way')} is {shape.way}, but {dataset} is regression and has no classes"
        )


def uniforms(seed: int, stream: int, indices: range, count: int) -> Tensor:
    """``count`` float64 numbers in [0, 1) for each index, ``[len(indices), count]``.

    The generator is a function of a counter, so a row is the same in whichever batch it is drawn.
    NumPy keeps its raw bits the same between releases and platforms.
    """
    blocks = -(-count // 4)  # one value of the counter gives four words
    generator = np.random.Philox(key=seed + (stream << 64), counter=indices.start * blocks)
    words = generator.random_raw((len(indices), 4 * blocks))[:, :count]
    return torch.from_numpy((words >> np.uint64(11)) * 2.0**-53)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device, without waiting for the work that a GPU has queued."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)

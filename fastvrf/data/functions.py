"""Regression tasks that are generated: each is a random function of one variable."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from fastvrf.data.episodes import Embed, Episode, TaskShape, require_one_way, split_episode


@dataclass(frozen=True)
class FunctionTasks(ABC):
    """``Tasks`` from a family of random functions. A subclass says how their points are drawn.

    Attributes:
        name: the data set's, for messages.
        split: each has a random stream of its own.
        device: where the episodes are put.
        embed: turns the inputs into features as they are drawn, if it is given.
        test_queries: the number of queries in evaluation.
    """

    name: ClassVar[str]
    split: str
    device: torch.device
    embed: Embed | None = None
    test_queries: int = 15

    @abstractmethod
    def _draw(self, points: int, seed: int, indices: range) -> tuple[Tensor, Tensor]:
        """Draw points of each task's function: x and y on the device, each ``[T, points, 1]``."""

    @property
    def _identity(self) -> tuple[Any, ...]:
        """All that decides which tasks a seed draws, for their checksum."""
        return (self.split,)

    def most_queries(self, shot: int) -> None:
        """Return None, since a function has any number of points."""
        return None

    def check(self, shape: TaskShape) -> None:
        """Refuse a task shape with several classes."""
        require_one_way(shape, self.name)

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        """Draw the tasks with these consecutive indices. There is nothing to augment."""
        x, y = self._draw(shape.shot + shape.queries, seed, indices)
        if self.embed is not None:
            x = self.embed(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        return split_episode(x, y, shape)

    def embedded(self, embed: Embed) -> Self:
        """Return the same tasks, whose inputs go through ``embed`` as they are drawn."""
        return replace(self, embed=embed)

"""Regression tasks that are generated: each is a random function of one variable."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from fastvrf.data.episodes import Embed, Episode, TaskShape, require_one_way


@dataclass(frozen=True)
class FunctionTasks(ABC):
    name: ClassVar[str]
    split: str
    device: torch.device
    embed: Embed | None = None
    test_queries: int = 15

    @abstractmethod
    def _draw(self, points: int, seed: int, indices: range) -> tuple[Tensor, Tensor]:
        """x and y on the device, each ``[T, points, 1]``."""

    @property
    def _identity(self) -> tuple[Any, ...]:
        return (self.split,)

    def most_queries(self, shot: int) -> None:
        return None

    def check(self, shape: TaskShape) -> None:
        require_one_way(shape, self.name)

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        points = [shape.shot, shape.queries]
        x, y = self._draw(sum(points), seed, indices)
        if self.embed is not None:
            x = self.embed(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        (support_x, query_x), (support_y, query_y) = x.split(points, 1), y.split(points, 1)
        return Episode(support_x, support_y, query_x, query_y)

    def embedded(self, embed: Embed) -> Self:
        return replace(self, embed=embed)

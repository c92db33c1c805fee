"""Regression of y = A sin(x + φ) + noise, as in the Deep Kernel Transfer paper."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastvrf.data.episodes import SPLITS, send, uniforms
from fastvrf.data.functions import FunctionTasks


@dataclass(frozen=True)
class PeriodicTasks(FunctionTasks):
    """A in [0.1, 5], φ in [0, π] and x in [−5, ``end``], uniform, with Gaussian noise."""

    name = "periodic"
    test_queries: int = 195
    end: float = 5.0
    noise: float = 0.1  # its deviation; at 0, the same tasks give their true curves

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.split, self.end, self.noise

    def _draw(self, points: int, seed: int, indices: range) -> tuple[Tensor, Tensor]:
        numbers = uniforms(seed, SPLITS.index(self.split), indices, 2 + 2 * points)
        a, phase, x, quantile = numbers[..., None].split([1, 1, points, points], 1)
        x = (self.end + 5) * x - 5
        noise = self.noise * torch.special.ndtri(quantile.clamp(min=2.0**-53))
        y = (0.1 + 4.9 * a) * torch.sin(x + math.pi * phase) + noise
        return send(x.float(), self.device), send(y.float(), self.device)


def load(data: Path | None, split: str, device: torch.device) -> PeriodicTasks:
    return PeriodicTasks(split, device)


def load_out_of_range(data: Path | None, split: str, device: torch.device) -> PeriodicTasks:
    return PeriodicTasks(split, device, end=5.0 if split == "train" else 10.0)

"""Regression of y = A sin(x + φ) + noise, as in the Deep Kernel Transfer paper."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastvrf.data.episodes import SPLITS
from fastvrf.data.functions import FunctionTasks
from fastvrf.data.generators import indexed_uniforms
from fastvrf.data.tensors import to_device_async

X_START = -5
X_END = 5.0
X_END_OUT_OF_RANGE = 10.0
SMALLEST_QUANTILE = 2.0**-53  # at 0, the noise would be infinite


@dataclass(frozen=True)
class PeriodicTasks(FunctionTasks):
    """Noisy sines, with A in [0.1, 5], φ in [0, π] and x in [−5, ``end``], all uniform.

    Attributes:
        end: the largest x.
        noise: the standard deviation of the Gaussian noise. At 0, the same tasks give their true
            curves.
    """

    name = "periodic"
    test_queries: int = 195
    end: float = X_END
    noise: float = 0.1

    @property
    def _identity(self) -> tuple[Any, ...]:
        """All that decides which tasks a seed draws, for their checksum."""
        return self.split, self.end, self.noise

    def _draw(self, points: int, seed: int, indices: range) -> tuple[Tensor, Tensor]:
        """Draw noisy points of each task's sine: x and y, each ``[T, points, 1]``."""
        uniforms = indexed_uniforms(seed, SPLITS.index(self.split), indices, 2 + 2 * points)
        u_amplitude, u_phase, u_x, u_noise = uniforms[..., None].split([1, 1, points, points], 1)
        amplitude = 0.1 + 4.9 * u_amplitude
        phase = math.pi * u_phase
        x = (self.end - X_START) * u_x + X_START
        noise = self.noise * torch.special.ndtri(u_noise.clamp(min=SMALLEST_QUANTILE))
        y = amplitude * torch.sin(x + phase) + noise
        return to_device_async(x.float(), self.device), to_device_async(y.float(), self.device)


def load(data: Path | None, split: str, device: torch.device) -> PeriodicTasks:
    """Return one split of the periodic functions. ``data`` is not used."""
    return PeriodicTasks(split, device)


def load_out_of_range(data: Path | None, split: str, device: torch.device) -> PeriodicTasks:
    """Return one split of the periodic functions, whose x reaches further outside training."""
    return PeriodicTasks(split, device, end=X_END if split == "train" else X_END_OUT_OF_RANGE)

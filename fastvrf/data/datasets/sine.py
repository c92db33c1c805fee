"""Regression of y = A sin(w x + b), as in section 5.1 of the MetaVRF paper."""

import math
from pathlib import Path

import torch
from torch import Tensor

from fastvrf.data.episodes import SPLITS
from fastvrf.data.functions import FunctionTasks
from fastvrf.data.generators import indexed_uniforms
from fastvrf.data.tensors import to_device_async


class SineTasks(FunctionTasks):
    """Exact sines, with A in [0.1, 5], w in [0.8, 1.2], b in [0, π] and x in [−5, 5], uniform."""

    name = "sine"

    def _draw(self, points: int, seed: int, indices: range) -> tuple[Tensor, Tensor]:
        """Draw points of each task's sine: x and y, each ``[T, points, 1]``."""
        uniforms = indexed_uniforms(seed, SPLITS.index(self.split), indices, 3 + points)
        uniforms = to_device_async(uniforms.float(), self.device)
        u_amplitude, u_frequency, u_phase, u_x = uniforms[..., None].split([1, 1, 1, points], 1)
        amplitude = 0.1 + 4.9 * u_amplitude
        frequency = 0.8 + 0.4 * u_frequency
        phase = math.pi * u_phase
        x = 10 * u_x - 5
        return x, amplitude * torch.sin(frequency * x + phase)


def load(data: Path | None, split: str, device: torch.device) -> SineTasks:
    """Return one split of the sines. ``data`` is not used."""
    return SineTasks(split, device)

"""What every backbone is."""

import math
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import nn

from fastvrf.nn.settings import SavedSettings


class Backbone(nn.Sequential, SavedSettings):
    """Maps ``[N, *input_shape]`` to ``[N, width]``.

    Attributes:
        map_shape: channels, rows and columns of the map that the output flattens, if there is one.
    """

    width: int
    map_shape: tuple[int, int, int] | None = None
    _architecture: str  # set where another backbone has weights of the same shapes
    _checked: ClassVar[dict[str, str]] = {"_architecture": "backbone"}


def image_shape(name: str, input_shape: tuple[int, ...], least: int = 1) -> tuple[int, ...]:
    """Channels, rows and columns, if the inputs are images of at least this side."""
    if len(input_shape) != 3:
        raise ValueError(f"{name} takes images, not inputs of shape {list(input_shape)}")
    if min(input_shape[1:]) < least:
        raise ValueError(
            f"{name} takes images of at least {least} × {least} pixels, "
            f"not {input_shape[1]} × {input_shape[2]}"
        )
    return input_shape


def flattening(layers: Iterable[nn.Module], map_shape: tuple[int, int, int]) -> Backbone:
    network = Backbone(*layers, nn.Flatten())
    network.width, network.map_shape = math.prod(map_shape), map_shape
    return network.to(memory_format=torch.channels_last)

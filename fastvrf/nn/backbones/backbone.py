"""The class of the built-in backbones, and what those for images share."""

import math
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import nn

from fastvrf.nn.settings import SavedSettings


class Backbone(nn.Sequential, SavedSettings):
    """A feature network, which maps inputs ``[N, *input_shape]`` to features ``[N, width]``.

    Attributes:
        width: the number of features.
        map_shape: channels, rows and columns of the feature map that the output flattens, if any.
    """

    width: int
    map_shape: tuple[int, int, int] | None = None
    _architecture: str  # set where another backbone has weights of the same shapes
    _checked: ClassVar[dict[str, str]] = {"_architecture": "backbone"}


def require_images(name: str, input_shape: tuple[int, ...], min_side: int = 1) -> None:
    """Refuse inputs that are not images of at least this side, for the backbone of this name."""
    if len(input_shape) != 3:
        raise ValueError(f"{name} takes images, not inputs of shape {list(input_shape)}")
    if min(input_shape[1:]) < min_side:
        raise ValueError(
            f"{name} takes images of at least {min_side} × {min_side} pixels, "
            f"not {input_shape[1]} × {input_shape[2]}"
        )


def flattened_backbone(layers: Iterable[nn.Module], map_shape: tuple[int, int, int]) -> Backbone:
    """Make a backbone of convolutional layers, which flattens their feature map of this shape."""
    network = Backbone(*layers, nn.Flatten())
    network.width = math.prod(map_shape)
    network.map_shape = map_shape
    return network.to(memory_format=torch.channels_last)

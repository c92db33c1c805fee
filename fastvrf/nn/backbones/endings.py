"""Wrappers that change any backbone's features: a narrow last layer, and a skip connection."""

import math

import torch
from torch import Tensor, nn

from fastvrf.nn.backbones.backbone import Backbone


def with_latent(backbone: Backbone, units: int) -> Backbone:
    """Append a layer of this many tanh units. Two can be drawn, as in DKT's Fig. 4."""
    network = Backbone(backbone, nn.Linear(backbone.width, units), nn.Tanh())
    network.width = units
    return network


def with_skip(backbone: Backbone, input_shape: tuple[int, ...]) -> Backbone:
    """Put the inputs in front of a backbone's features, so that trends go on outside the data."""
    network = Backbone(_Skip(backbone))
    network.width = math.prod(input_shape) + backbone.width
    return network


class _Skip(nn.Module):
    """Concatenates the flattened input with a module's output."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        """Return each input's values, followed by its features."""
        return torch.cat([x.flatten(1), self.inner(x)], 1)

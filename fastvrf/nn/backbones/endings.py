"""Changes to what any backbone gives."""

import math

import torch
from torch import Tensor, nn

from fastvrf.nn.backbones.backbone import Backbone


def with_latent(backbone: Backbone, units: int) -> Backbone:
    """The backbone, ending in this many tanh units. Two can be drawn, as in DKT's Fig. 4."""
    network = Backbone(backbone, nn.Linear(backbone.width, units), nn.Tanh())
    network.width = units
    return network


def with_skip(backbone: Backbone, input_shape: tuple[int, ...]) -> Backbone:
    """The inputs, then the backbone's features: a path that stays straight outside the data."""
    network = Backbone(_Skip(backbone))
    network.width = math.prod(input_shape) + backbone.width
    return network


class _Skip(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.flatten(1), self.inner(x)], 1)

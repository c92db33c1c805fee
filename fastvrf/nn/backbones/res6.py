"""A residual network for small images, at about the cost of the papers' four blocks."""

import torch
from torch import Tensor, nn

from fastvrf.nn.backbones.backbone import Backbone, image_shape

WIDTH = 128


def res6(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Narrow where the map is large, so that the work goes into depth: 128 centered features.

    Args:
        input_shape: of one input: channels, rows and columns.
        dropout: the probability of dropping a unit.
    """
    channels, _, _ = image_shape("res6", input_shape)
    network = Backbone(
        _stage(channels, 32, pool=True),
        _stage(32, 64, pool=True),
        _Residual(64),
        _stage(64, 96, pool=True),
        _Residual(96),
        _stage(96, 128, pool=False),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(4 * 128, WIDTH, bias=False),
        nn.BatchNorm1d(WIDTH),
    )
    network.width = WIDTH
    return network.to(memory_format=torch.channels_last)


def _stage(inputs: int, outputs: int, pool: bool) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.norm(self.convolution(x))).relu_()

"""A residual network for small images, at about the cost of the papers' four blocks."""

import torch
from torch import Tensor, nn

from fastvrf.nn.backbones.backbone import Backbone, require_images

FEATURES = 128
POOLED_SIDE = 2  # of the last feature map


def res6(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build a residual network of six convolutions, which gives 128 centered features.

    It is narrow where the feature map is large, so that the work goes into depth.

    Args:
        input_shape: the channels, rows and columns of one image.
        dropout: the probability of dropping a unit.
    """
    require_images("res6", input_shape)
    channels = input_shape[0]
    network = Backbone(
        _convolution_block(channels, 32, pool=True),
        _convolution_block(32, 64, pool=True),
        _Residual(64),
        _convolution_block(64, 96, pool=True),
        _Residual(96),
        _convolution_block(96, 128, pool=False),
        nn.AdaptiveAvgPool2d(POOLED_SIDE),
        nn.Flatten(),
        nn.Dropout(dropout),
        nn.Linear(128 * POOLED_SIDE**2, FEATURES, bias=False),
        nn.BatchNorm1d(FEATURES),
    )
    network.width = FEATURES
    return network.to(memory_format=torch.channels_last)


def _convolution_block(in_channels: int, out_channels: int, pool: bool) -> nn.Module:
    """Build a 3 × 3 convolution, followed by optional max pooling, batch norm and ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class _Residual(nn.Module):
    """One 3 × 3 convolution with batch norm, beside a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        """Add the normalized convolution to its input, and apply ReLU."""
        return (x + self.norm(self.convolution(x))).relu_()

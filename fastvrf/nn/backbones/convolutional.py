"""The plain convolutional networks of the MetaVRF and Deep Kernel Transfer papers."""

import math

from torch import nn

from fastvrf.nn.backbones.backbone import Backbone, flattened_backbone, require_images

BLOCK_CHANNELS = 64
CONV3_CHANNELS = 36
CONV3_MIN_SIDE = 29  # from which its three convolutions leave one pixel


def conv4_256(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build four convolutional blocks, which give 256 features at 28 or 32 pixels.

    This is the network of the MetaVRF paper's Tables 5 and 6, with batch norm.

    Args:
        input_shape: the channels, rows and columns of one image.
        dropout: the probability of dropping a unit.
    """
    return _pooling_network("conv4-256", input_shape, dropout, blocks=4, round_up=True)


def conv5_256(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build five convolutional blocks, which give 256 features at 84 pixels.

    This is the network of the MetaVRF paper's Table 7, with batch norm.

    Args:
        input_shape: the channels, rows and columns of one image.
        dropout: the probability of dropping a unit.
    """
    return _pooling_network("conv5-256", input_shape, dropout, blocks=5, round_up=False)


def conv4(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build four convolutional blocks, which give 64 features at 28 pixels and 1,600 at 84.

    This is the network of the DKT paper's Figure 2.

    Args:
        input_shape: the channels, rows and columns of one image.
        dropout: the probability of dropping a unit.
    """
    return _pooling_network("conv4", input_shape, dropout, blocks=4, round_up=False)


def conv3(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build three dilated convolutions, which give 2,916 features at 100 pixels.

    This is the DKT paper's network for head pose.

    Args:
        input_shape: the channels, rows and columns of one image.
        dropout: the probability of dropping a unit.
    """
    require_images("conv3", input_shape, min_side=CONV3_MIN_SIDE)
    channels, rows, columns = input_shape
    layers: list[nn.Module] = []
    for in_channels in (channels, CONV3_CHANNELS, CONV3_CHANNELS):
        convolution = nn.Conv2d(in_channels, CONV3_CHANNELS, 3, stride=2, dilation=2)
        layers += [convolution, nn.ReLU(), nn.Dropout(dropout)]
        rows = (rows - 3) // 2
        columns = (columns - 3) // 2
    return flattened_backbone(layers, (CONV3_CHANNELS, rows, columns))


def _pooling_network(
    name: str, input_shape: tuple[int, ...], dropout: float, blocks: int, round_up: bool
) -> Backbone:
    """Build a stack of blocks, each of which halves the image's side, rounding up or down."""
    shrinkage = 2**blocks
    require_images(name, input_shape, min_side=1 if round_up else shrinkage)
    channels, rows, columns = input_shape
    layers = [_pooling_block(channels, dropout, round_up)]
    layers += [_pooling_block(BLOCK_CHANNELS, dropout, round_up) for _ in range(blocks - 1)]
    rounded = math.ceil if round_up else math.floor
    map_shape = (BLOCK_CHANNELS, rounded(rows / shrinkage), rounded(columns / shrinkage))
    network = flattened_backbone(layers, map_shape)
    network._architecture = name
    return network


def _pooling_block(in_channels: int, dropout: float, round_up: bool) -> nn.Module:
    """Build a 3 × 3 convolution, followed by max pooling, batch norm, ReLU and dropout."""
    # Pooling commutes with ReLU. Coming first, it leaves the other layers a quarter of the values.
    return nn.Sequential(
        nn.Conv2d(in_channels, BLOCK_CHANNELS, 3, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=round_up),
        nn.BatchNorm2d(BLOCK_CHANNELS),
        nn.ReLU(inplace=True),
        nn.Dropout(dropout),
    )

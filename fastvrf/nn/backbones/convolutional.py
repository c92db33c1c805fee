"""The plain convolutional networks of the MetaVRF and Deep Kernel Transfer papers."""

import math

from torch import nn

from fastvrf.nn.backbones.backbone import Backbone, flattening, image_shape


def conv4_256(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """MetaVRF's Tables 5 and 6, with batch norm: 256 features at 28 or 32 pixels.

    Args:
        input_shape: of one input: channels, rows and columns.
        dropout: the probability of dropping a unit.
    """
    return _pooled("conv4-256", input_shape, dropout, blocks=4, round_up=True)


def conv5_256(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """MetaVRF's Table 7, with batch norm: 256 features at 84 pixels.

    Args:
        input_shape: of one input: channels, rows and columns.
        dropout: the probability of dropping a unit.
    """
    return _pooled("conv5-256", input_shape, dropout, blocks=5, round_up=False)


def conv4(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """DKT's Figure 2: 64 features at 28 pixels, and 1,600 at 84.

    Args:
        input_shape: of one input: channels, rows and columns.
        dropout: the probability of dropping a unit.
    """
    return _pooled("conv4", input_shape, dropout, blocks=4, round_up=False)


def conv3(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """DKT's network for head pose: 2,916 features at 100 pixels.

    Args:
        input_shape: of one input: channels, rows and columns.
        dropout: the probability of dropping a unit.
    """
    channels, rows, columns = image_shape("conv3", input_shape, least=29)
    layers: list[nn.Module] = []
    for inputs in (channels, 36, 36):
        layers += [nn.Conv2d(inputs, 36, 3, stride=2, dilation=2), nn.ReLU(), nn.Dropout(dropout)]
        rows, columns = (rows - 3) // 2, (columns - 3) // 2
    return flattening(layers, (36, rows, columns))


def _pooled(
    name: str, input_shape: tuple[int, ...], dropout: float, blocks: int, round_up: bool
) -> Backbone:
    """Blocks of 64 channels, each of which halves the side."""
    channels, *sides = image_shape(name, input_shape, least=1 if round_up else 2**blocks)
    rows, columns = ((math.ceil if round_up else math.floor)(side / 2**blocks) for side in sides)
    layers = [_block(inputs, dropout, round_up) for inputs in [channels] + [64] * (blocks - 1)]
    network = flattening(layers, (64, rows, columns))
    network._architecture = name
    return network


def _block(inputs: int, dropout: float, round_up: bool) -> nn.Module:
    # Pooling commutes with ReLU. Coming first, it leaves the other layers a quarter of the values.
    return nn.Sequential(
        nn.Conv2d(inputs, 64, 3, padding=1, bias=False),
        nn.MaxPool2d(2, ceil_mode=round_up),
        nn.BatchNorm2d(64),
        nn.ReLU(inplace=True),
        nn.Dropout(dropout),
    )

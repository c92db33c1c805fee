"""Backbones for inputs that are vectors."""

import math

from torch import nn

from fastvrf.nn.backbones.backbone import Backbone

MLP_WIDTH = 40


def mlp(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build two ReLU layers of 40 units, as in the MetaVRF paper's Table 4.

    Args:
        input_shape: the shape of one input.
        dropout: the probability of dropping a unit.
    """
    network = Backbone(nn.Flatten())
    network.width = MLP_WIDTH
    for in_features in (math.prod(input_shape), MLP_WIDTH):
        network.extend([nn.Linear(in_features, MLP_WIDTH), nn.ReLU(), nn.Dropout(dropout)])
    return network


def identity(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build a backbone with no weights, whose features are the flattened inputs.

    Args:
        input_shape: the shape of one input.
        dropout: the probability of dropping a unit.
    """
    network = Backbone(nn.Flatten(), nn.Dropout(dropout))
    network.width = math.prod(input_shape)
    return network


def linear(input_shape: tuple[int, ...], dropout: float = 0.0) -> Backbone:
    """Build an affine map of embeddings, which starts as the identity.

    Args:
        input_shape: the shape of one input.
        dropout: the probability of dropping a unit.
    """
    if len(input_shape) != 1:
        raise ValueError(f"linear takes vectors, not inputs of shape {list(input_shape)}")
    network = identity(input_shape, dropout)
    layer = nn.Linear(network.width, network.width)
    nn.init.eye_(layer.weight)
    nn.init.zeros_(layer.bias)
    network.append(layer)
    return network

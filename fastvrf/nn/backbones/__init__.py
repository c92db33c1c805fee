"""Feature networks, by name. Each is built from the shape of one input and a dropout rate."""

from collections.abc import Callable

from fastvrf.nn.backbones.backbone import Backbone
from fastvrf.nn.backbones.convolutional import conv3, conv4, conv4_256, conv5_256
from fastvrf.nn.backbones.dense import identity, linear, mlp
from fastvrf.nn.backbones.res6 import res6
from fastvrf.nn.backbones.resnet import resnet10

__all__ = [
    "BACKBONES",
    "Backbone",
    "conv3",
    "conv4",
    "conv4_256",
    "conv5_256",
    "identity",
    "linear",
    "mlp",
    "res6",
    "resnet10",
]

BACKBONES: dict[str, Callable[[tuple[int, ...], float], Backbone]] = {
    "conv3": conv3,
    "conv4": conv4,
    "conv4-256": conv4_256,
    "conv5-256": conv5_256,
    "identity": identity,
    "linear": linear,
    "mlp": mlp,
    "res6": res6,
    "resnet10": resnet10,
}

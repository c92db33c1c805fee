"""Meta-training on a pretrained backbone, trainable or frozen."""

import os
from typing import Any, Self

import torch
from torch import Tensor, nn

from fastvrf.data.episodes import Tasks
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method
from fastvrf.methods.spec import ModelSpec
from fastvrf.nn.backbones import BACKBONES, Backbone
from fastvrf.nn.pretrained import Pretrained


class PretrainedBackbone(Backbone):
    """Takes gray or RGB images. If it is frozen, it also takes their features from ``network``."""

    def __init__(self, network: Pretrained, dropout: float, frozen: bool) -> None:
        super().__init__()
        self.network = network.requires_grad_(not frozen)
        self.dropout = nn.Dropout(dropout)
        self.width = network.width
        self.frozen = frozen
        self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        embedded = self.frozen and inputs.ndim == 2
        return self.dropout(inputs if embedded else self.embed(inputs))

    def embed(self, images: Tensor) -> Tensor:
        return self.network(images.expand(-1, 3, -1, -1))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self


def is_pretrained(backbone: str) -> bool:
    """Return whether a backbone's name is that of a model on the hub, or of a folder."""
    return backbone not in BACKBONES and ("/" in backbone or os.path.isdir(backbone))


def describe_pretrained(
    backbone: str, image_size: int | None, dtype: str | None
) -> tuple[str, dict[str, Any]]:
    """Fetch a pretrained model, and return the name and the description that a run stores."""
    name = os.path.abspath(backbone) if os.path.isdir(backbone) else backbone
    return name, _fetch(name, image_size, dtype or "float32").description


def pretrained_backbone(spec: ModelSpec, input_shape: tuple[int, ...], blank: bool) -> nn.Module:
    """Make a spec's pretrained backbone. A ``blank`` one has random weights, and needs no files."""
    assert spec.pretrained is not None
    if len(input_shape) != 3:
        name = named("backbone", spec.backbone)
        raise InputError(f"{name} takes images, not inputs of shape {list(input_shape)}")
    try:
        network = Pretrained.from_description(spec.pretrained) if blank else _fetch(spec.backbone)
        network.use_description(spec.pretrained)  # a run that starts again keeps to its record
    except ValueError as error:
        raise InputError(str(error)) from error
    return PretrainedBackbone(network, spec.dropout, spec.freeze)


@torch.no_grad()
def embedded_if_frozen(model: Method, tasks: Tasks) -> Tasks:
    """Replace the tasks' images by their features, if the backbone is pretrained and frozen."""
    backbone = model.backbone
    if isinstance(backbone, PretrainedBackbone) and backbone.frozen:
        return tasks.embedded(backbone.embed)
    return tasks


def _fetch(name: str, image_size: int | None = None, dtype: str = "float32") -> Pretrained:
    try:
        return Pretrained(name, image_size=image_size, dtype=dtype)
    except ValueError as error:
        raise InputError(f"{named('backbone')} {error}") from error

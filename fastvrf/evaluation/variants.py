"""A model as one evaluation wants it: with other random features, or a backbone in bfloat16."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fastvrf.data.generators import seeded
from fastvrf.methods.metavrf import MetaVRF
from fastvrf.methods.method import Method
from fastvrf.methods.placement import first_weight
from fastvrf.methods.spec import FeatureCount
from fastvrf.nn.half_precision import at_least_float32


def bases_of(model: Method) -> FeatureCount | None:
    """Return a built model's number of random features, if its method has any."""
    return model.head.bases if isinstance(model, MetaVRF) else None


def has_hadamard_draws(model: Method) -> bool:
    """Return whether a built model's random features are Hadamard ones, whenever it has any."""
    return isinstance(model, MetaVRF) and model.head.hadamard


def with_bases(
    model: Method, bases: FeatureCount | None, samples: int = 1, hadamard: bool | None = None
) -> Method:
    """Return the model if it has such random features, and else a copy with new draws.

    The copy shares the backbone. None stands for the model's own value.
    """
    bases = bases or bases_of(model)
    if (bases, samples) == (bases_of(model), 1) and hadamard in (None, has_hadamard_draws(model)):
        return model
    variant = copy.deepcopy(model, {id(model.backbone): model.backbone})
    # The training's seed, so that the evaluation's changes only the episodes.
    with seeded(model._trained_seed, first_weight(model).device):
        variant.redraw_features(bases or 1, samples, hadamard)
    return variant


@contextmanager
def backbone_in_bfloat16(model: Method, enabled: bool = True) -> Iterator[None]:
    """Run the backbone, and nothing else, under autocast in the block. It still gives float32."""
    if not enabled:
        yield
        return
    backbone = model.backbone
    device_type = first_weight(model).device.type
    forward = backbone.forward
    was_replaced = "forward" in vars(backbone)

    def autocast_forward(*arguments: Any, **options: Any) -> Tensor:
        with torch.autocast(device_type, torch.bfloat16, cache_enabled=False):
            return at_least_float32(forward(*arguments, **options))

    vars(backbone)["forward"] = autocast_forward
    try:
        yield
    finally:
        del vars(backbone)["forward"]
        if was_replaced:
            vars(backbone)["forward"] = forward

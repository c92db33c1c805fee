"""Releases of transformers rename, split and join a model's weights, but all read the hub's names.

So files hold the hub's names. Each function takes any tensors that are named and shaped as weights.
"""

from typing import Any

import torch
from torch import Tensor

from fastvrf.nn.pretrained.isolation import calling_transformers

NamedTensors = dict[str, Tensor]

# A state_dict may have DINOv2's names of transformers 5.27, which earlier releases do not know.
_DINOV2_HUB_NAMES = {
    ".attention.q_proj.": ".attention.attention.query.",
    ".attention.k_proj.": ".attention.attention.key.",
    ".attention.v_proj.": ".attention.attention.value.",
    ".attention.o_proj.": ".attention.output.dense.",
    ".mlp.down_proj.": ".mlp.weights_out.",
}


def to_hub_names(model: Any, tensors: NamedTensors) -> NamedTensors:
    """Rename a model's weights as ``save_pretrained`` would store them."""
    from transformers.core_model_loading import revert_weight_conversion

    return revert_weight_conversion(model, tensors)


def to_installed_names(model: Any, tensors: NamedTensors) -> NamedTensors:
    """Rename stored weights as ``model`` names them. Another architecture's stay as they are."""
    if tensors.keys() <= model.state_dict().keys():
        return tensors
    is_dinov2 = model.config.model_type.startswith("dinov2")
    with calling_transformers("the pretrained weights cannot be read"):
        loaded, loading_info = type(model).from_pretrained(
            None,
            config=model.config,
            state_dict=_dinov2_to_hub_names(tensors) if is_dinov2 else dict(tensors),
            dtype=model.dtype,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    if loading_info["unexpected_keys"] or loading_info["mismatched_keys"]:
        return tensors
    missing = loading_info["missing_keys"]
    return {name: tensor for name, tensor in loaded.state_dict().items() if name not in missing}


def _dinov2_to_hub_names(tensors: NamedTensors) -> NamedTensors:
    """Rename DINOv2's weights as the hub does, and join the two halves of each gated layer."""
    renamed = {}
    for name, tensor in tensors.items():
        if ".gate_proj." in name:
            halves = [tensor, tensors[name.replace(".gate_proj.", ".up_proj.")]]
            renamed[name.replace(".gate_proj.", ".weights_in.")] = torch.cat(halves)
        elif ".up_proj." not in name:
            for installed_part, hub_part in _DINOV2_HUB_NAMES.items():
                name = name.replace(installed_part, hub_part)
            renamed[name] = tensor
    return renamed

"""Releases of transformers rename, split and join a model's weights, but all read the hub's names.

So files hold the hub's names. Each function takes any tensors that are named and shaped as weights.
"""

from typing import Any

import torch
from torch import Tensor

from fastvrf.nn.pretrained.loading import guarded

Named = dict[str, Tensor]

# A state_dict may have DINOv2's names of transformers 5.27, which earlier releases do not know.
_DINOV2 = {
    ".attention.q_proj.": ".attention.attention.query.",
    ".attention.k_proj.": ".attention.attention.key.",
    ".attention.v_proj.": ".attention.attention.value.",
    ".attention.o_proj.": ".attention.output.dense.",
    ".mlp.down_proj.": ".mlp.weights_out.",
}


def to_hub(model: Any, tensors: Named) -> Named:
    """What ``save_pretrained`` would store."""
    from transformers.core_model_loading import revert_weight_conversion

    return revert_weight_conversion(model, tensors)


def to_installed(model: Any, tensors: Named) -> Named:
    """Under the names that ``model`` has. Those of another architecture come back as they are."""
    if tensors.keys() <= model.state_dict().keys():
        return tensors
    is_dinov2 = model.config.model_type.startswith("dinov2")
    with guarded("the pretrained weights cannot be read"):
        loaded, report = type(model).from_pretrained(
            None,
            config=model.config,
            state_dict=_dinov2_to_hub(tensors) if is_dinov2 else dict(tensors),
            dtype=model.dtype,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    if report["unexpected_keys"] or report["mismatched_keys"]:
        return tensors
    return {k: v for k, v in loaded.state_dict().items() if k not in report["missing_keys"]}


def _dinov2_to_hub(tensors: Named) -> Named:
    renamed = {}
    for name, tensor in tensors.items():
        if ".gate_proj." in name:
            halves = [tensor, tensors[name.replace(".gate_proj.", ".up_proj.")]]
            renamed[name.replace(".gate_proj.", ".weights_in.")] = torch.cat(halves)
        elif ".up_proj." not in name:
            for new, old in _DINOV2.items():
                name = name.replace(new, old)
            renamed[name] = tensor
    return renamed

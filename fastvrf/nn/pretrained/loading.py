"""Asks transformers for a model, in such a way that it fetches weights and settings alone."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch

from fastvrf.nn.pretrained.preprocessing import measure_preprocessing

_CLASS_TOKEN_NAMES = ("cls_token", "class_token", "class_embedding")
# The endings of a config's keys that could name code to fetch, and that describe a classifier.
_CODE_KEYS = ("_implementation", "auto_map", "quantization_config", "checkpoint_path")
_CLASSIFIER_KEYS = ("id2label", "label2id", "label_names")


def load_image_model(name: str) -> tuple[Any, dict[str, Any]]:
    """Load an image model's safetensors weights in float32.

    Returns:
        The model, and a description of its architecture and inputs.
    """
    from transformers import AutoConfig, AutoModel

    published = AutoConfig.from_pretrained(name, trust_remote_code=False)
    refuse_quantized(getattr(published, "quantization_config", None))
    architecture = architecture_entries(json.loads(published.to_json_string(use_diff=False)))
    model, loading_info = AutoModel.from_pretrained(
        name,
        config=_make_config(architecture),
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    vision = vision_part(model)
    if vision.main_input_name != "pixel_values":
        raise ValueError(f"it is a {model.config.model_type} model, which takes no images")
    require_weights(loading_info["missing_keys"])
    detach_from_files(model)
    description = {
        "name": name,
        "config": architecture,
        "pooled": not loading_info["missing_keys"],
        "class_token": any(key.endswith(_CLASS_TOKEN_NAMES) for key in vision.state_dict()),
        **measure_preprocessing(name, vision.config),
    }
    return model, description


def refuse_quantized(quantization_config: object) -> None:
    """Refuse a model whose config says how it was quantized."""
    if quantization_config:
        raise ValueError("its weights are quantized; choose the model that it was made from")


def require_weights(missing: Iterable[str]) -> None:
    """Refuse a model whose files lack any weights but a pooler's, which a classifier's lack."""
    if needed := sorted(key for key in missing if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {needed[0]}")


def detach_from_files(model: torch.nn.Module) -> None:
    """Copy a model's weights, which are mapped from files that may be overwritten or deleted."""
    for weight in chain(model.parameters(), model.buffers()):
        weight.data = weight.data.clone()


def build_untrained(architecture: dict[str, Any]) -> Any:
    """Build a model of this architecture with random weights, offline."""
    from transformers import AutoModel

    config = _make_config(architecture)
    return AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)


def vision_part(model: Any) -> Any:
    """Return the image half of a model of images and text, and any other model whole."""
    return getattr(model, "vision_model", model)


def _make_config(architecture: dict[str, Any]) -> Any:
    """Make the config object of transformers for an architecture, without fetching anything."""
    from transformers import AutoConfig

    entries = architecture_entries(architecture)
    timm_arguments = entries.get("model_args") or {}
    timm_arguments.pop("num_classes", None)  # transformers passes its own, 0
    return AutoConfig.for_model(**entries)


def architecture_entries(config: dict[str, Any]) -> dict[str, Any]:
    """Copy a config without the entries that could name code to fetch, or describe a classifier.

    One that takes a part of its architecture from the hub is refused.
    """
    is_timm = config.get("model_type") == "timm_backbone"
    timm_name = str(config.get("backbone" if is_timm else "architecture"))
    if ":" in timm_name:  # timm would look it up, as hf-hub:owner/name
        raise ValueError(f"its architecture is {timm_name}, not one of timm's")
    if config.get("backbone") and not is_timm and not config.get("backbone_config"):
        raise ValueError(f"it names its backbone, {config['backbone']}, and does not describe it")
    return {
        key: architecture_entries(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith(_CODE_KEYS + _CLASSIFIER_KEYS)
    }

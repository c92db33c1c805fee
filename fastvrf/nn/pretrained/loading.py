"""Asks transformers for a model, in such a way that it fetches weights and settings alone."""

import json
from itertools import chain
from typing import Any, NamedTuple

import torch

from fastvrf.nn.pretrained.preprocessing import measure_preprocessing

_CLASS_TOKEN_NAMES = ("cls_token", "class_token", "class_embedding")
# The endings of a config's keys that could name code to fetch, and that describe a classifier.
_CODE_KEYS = ("_implementation", "auto_map", "quantization_config", "checkpoint_path")
_CLASSIFIER_KEYS = ("id2label", "label2id", "label_names")


class LoadedModel(NamedTuple):
    """A model of transformers with its published weights.

    Attributes:
        model: the module itself.
        architecture: its config as JSON values, for ``build_untrained``.
        has_trained_pooler: false if the weights lack a pooler's, as a classifier's do.
    """

    model: Any
    architecture: dict[str, Any]
    has_trained_pooler: bool


def load_image_model(name: str) -> tuple[Any, dict[str, Any]]:
    """Load an image model, and return it with a description of its architecture and inputs."""
    loaded = load_published(name, "pixel_values", "images")
    vision = vision_part(loaded.model)
    description = {
        "name": name,
        "config": loaded.architecture,
        "pooled": loaded.has_trained_pooler,
        "class_token": any(key.endswith(_CLASS_TOKEN_NAMES) for key in vision.state_dict()),
        **measure_preprocessing(name, vision.config),
    }
    return loaded.model, description


def load_published(name: str, main_input_name: str, input_kind: str) -> LoadedModel:
    """Load a model's safetensors weights in float32, and refuse it if any are missing.

    Args:
        name: a model on the hub, or a folder.
        main_input_name: what transformers must call the model's input, such as ``input_ids``.
        input_kind: what a message calls such inputs.
    """
    from transformers import AutoConfig, AutoModel

    published = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if getattr(published, "quantization_config", None):
        raise ValueError("its weights are quantized; choose the model that it was made from")
    architecture = _architecture_entries(json.loads(published.to_json_string(use_diff=False)))
    model, loading_info = AutoModel.from_pretrained(
        name,
        config=_make_config(architecture),
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    if vision_part(model).main_input_name != main_input_name:
        raise ValueError(f"it is a {model.config.model_type} model, which takes no {input_kind}")
    missing = loading_info["missing_keys"]
    if needed := sorted(key for key in missing if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {needed[0]}")
    for weight in chain(model.parameters(), model.buffers()):
        weight.data = weight.data.clone()  # it is mapped from the file, which may be overwritten
    return LoadedModel(model, architecture, has_trained_pooler=not missing)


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

    if ":" in str(architecture.get("architecture")):  # timm would look it up, as hf-hub:owner/name
        raise ValueError(f"its architecture is {architecture['architecture']}, not one of timm's")
    entries = _architecture_entries(architecture)
    timm_arguments = entries.get("model_args") or {}
    timm_arguments.pop("num_classes", None)  # transformers passes its own, 0
    return AutoConfig.for_model(**entries)


def _architecture_entries(config: dict[str, Any]) -> dict[str, Any]:
    """Copy a config without the entries that could name code to fetch, or describe a classifier."""
    return {
        key: _architecture_entries(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith(_CODE_KEYS + _CLASSIFIER_KEYS)
    }

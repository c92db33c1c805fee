"""Asks transformers for a model, in such a way that it fetches weights and settings alone."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from fastvrf.nn.pretrained.preprocessing import preprocessing

_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"  # else a service is asked to convert pickles
_ONE_AT_A_TIME = threading.RLock()  # loading changes settings of the whole process
_CLASS_TOKENS = ("cls_token", "class_token", "class_embedding")
_UNWANTED = (
    *("_implementation", "auto_map", "quantization_config", "checkpoint_path"),
    *("id2label", "label2id", "label_names"),
)


def load(name: str) -> tuple[Any, dict[str, Any]]:
    """An image model with its weights, and its description."""
    model, architecture, pooled = load_weights(name, "pixel_values", "images")
    vision = getattr(model, "vision_model", model)
    return model, {
        "name": name,
        "config": architecture,
        "pooled": pooled,
        "class_token": any(key.endswith(_CLASS_TOKENS) for key in vision.state_dict()),
        **preprocessing(name, vision.config),
    }


def load_weights(name: str, takes: str, inputs: str) -> tuple[Any, dict[str, Any], bool]:
    """The model, its architecture, and whether its pooler is trained, as a classifier's is not."""
    from transformers import AutoConfig, AutoModel

    published = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if getattr(published, "quantization_config", None):
        raise ValueError("its weights are quantized; choose the model that it was made from")
    architecture = _architecture(json.loads(published.to_json_string(use_diff=False)))
    model, report = AutoModel.from_pretrained(
        name,
        config=_config(architecture),
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    if getattr(model, "vision_model", model).main_input_name != takes:
        raise ValueError(f"it is a {model.config.model_type} model, which takes no {inputs}")
    if absent := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {absent[0]}")
    for weight in chain(model.parameters(), model.buffers()):
        weight.data = weight.data.clone()  # it is mapped from the file, which may be overwritten
    return model, architecture, not report["missing_keys"]


def build(architecture: dict[str, Any]) -> Any:
    """With random weights."""
    from transformers import AutoModel

    config = _config(architecture)
    return AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)


def _config(architecture: dict[str, Any]) -> Any:
    from transformers import AutoConfig

    if ":" in str(architecture.get("architecture")):  # timm would look it up, as hf-hub:owner/name
        raise ValueError(f"its architecture is {architecture['architecture']}, not one of timm's")
    settings = _architecture(architecture)
    (settings.get("model_args") or {}).pop("num_classes", None)  # timm's; transformers passes 0
    return AutoConfig.for_model(**settings)


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    """Without the entries that could name code to fetch, or that only describe a classifier."""
    return {
        key: _architecture(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith(_UNWANTED)
    }


@contextmanager
def guarded(failure: str) -> Iterator[None]:
    """Keeps transformers quiet, and reports whatever it raises as a ``ValueError`` of one line.

    Its settings and torch's generator are left as they were.
    """
    with _ONE_AT_A_TIME, torch.random.fork_rng(devices=[]), _quiet(failure):
        yield


@contextmanager
def _quiet(failure: str) -> Iterator[None]:
    try:
        from transformers.utils import logging
    except ImportError as error:
        raise ValueError(f"{failure}: run pip install 'fastvrf[pretrained]'") from error
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list a classifier's unused weights
    logging.disable_progress_bar()
    setting, os.environ[_NO_CONVERSION] = os.environ.get(_NO_CONVERSION), "1"
    try:
        yield
    except Exception as error:  # each architecture and each hub failure has its own kind
        reason = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"{failure}: {reason}") from error
    finally:
        os.environ.pop(_NO_CONVERSION, None)
        if setting is not None:
            os.environ[_NO_CONVERSION] = setting
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()

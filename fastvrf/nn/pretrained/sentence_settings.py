"""The settings that the sentence-transformers library keeps beside a model's weights."""

import json
import math
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")


def _position_weighted_mean(tokens: Tensor) -> Tensor:
    """Average each text's tokens with the weights 1, 2, 3 and so on, in their order."""
    total_weight = math.comb(tokens.shape[1] + 1, 2)
    return tokens.flip(1).cumsum(1).sum(1) / total_weight


# From [texts, tokens, width] to [texts, width]. Several are concatenated in this order.
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.amax(1),
    "mean": lambda tokens: tokens.mean(1),
    "mean_sqrt_len": lambda tokens: tokens.sum(1) / math.sqrt(tokens.shape[1]),
    "weightedmean": _position_weighted_mean,
    "lasttoken": lambda tokens: tokens[:, -1],
}


def read_sentence_settings(name: str, max_tokens: int) -> dict[str, Any]:
    """Read how a model prepares texts and pools their tokens, as entries of its description.

    Args:
        name: a model on the hub, or a folder.
        max_tokens: the limit on a text's length, if the settings give none.
    """
    folders = _module_folders(name)
    if not folders and not Path(name).is_dir():  # offline, they may only be absent from the cache
        warnings.warn(
            f"found no pooling settings for {name}; it gives its tokens' mean", stacklevel=1
        )
    pooling = _read_json(name, f"{folders['Pooling']}/config.json") if "Pooling" in folders else {}
    if "Pooling" in folders and not pooling:
        raise ValueError(f"it lacks its pooling's settings, {folders['Pooling']}/config.json")
    transformer = _read_json(name, "sentence_bert_config.json")
    general = _read_json(name, "config_sentence_transformers.json")
    prompt = general.get("prompts", {}).get(general.get("default_prompt_name"), "")
    if prompt and not pooling.get("include_prompt", True):
        raise ValueError("it leaves its prompt out of the pooling, which is not supported")
    return {
        "poolings": _pooling_names(pooling),
        "normalize": "Normalize" in folders,
        "tokens": transformer.get("max_seq_length") or max_tokens,
        "lower": transformer.get("do_lower_case", False),
        "prompt": prompt,
    }


def _module_folders(name: str) -> dict[str, str]:
    """Map each kind of module that a model lists to its folder, and refuse unsupported kinds."""
    folders = {}
    for module in _read_json(name, "modules.json") or ():
        kind = module["type"].rpartition(".")[2]
        if kind not in SUPPORTED_MODULES:
            supported = ", ".join(SUPPORTED_MODULES)
            raise ValueError(f"it has a {kind} module; only {supported} are supported")
        folders[kind] = module["path"]
    return folders


def _pooling_names(config: dict[str, Any]) -> list[str]:
    """Return the keys of ``POOLINGS`` that a pooling module's config asks for; by default mean.

    A config names them in one entry, or sets flags such as ``pooling_mode_cls_token``.
    """
    flags = {
        re.sub("^pooling_mode_|_tokens?$", "", key) for key, on in config.items() if on is True
    }
    modes = config.get("pooling_mode") or [name for name in POOLINGS if name in flags] or "mean"
    if isinstance(modes, str):
        modes = [modes]
    return [mode.removesuffix("_tokens") for mode in modes]


def _read_json(name: str, file: str) -> Any:
    """Read one of a model's JSON files, or return an empty dict if it has no such file."""
    from transformers.utils import cached_file

    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return json.loads(Path(path).read_bytes()) if path else {}

"""A sentence encoder from the Hugging Face hub or a folder, pooled as its own settings say."""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf.nn.pretrained.loading import build, guarded, load_weights
from fastvrf.nn.pretrained.weight_names import Named, to_hub, to_installed

DEFAULT = "sentence-transformers/all-mpnet-base-v2"
TOKENS = 2048  # at a time
LONGEST = 512  # tokens of a text, where the model sets no limit of its own
_MODULES = ("Transformer", "Pooling", "Normalize")
_SETTINGS = ("sentence_bert_config", "config_sentence_transformers")
_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {  # of [texts, tokens, width], in their order
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.amax(1),
    "mean": lambda tokens: tokens.mean(1),
    "mean_sqrt_len": lambda tokens: tokens.sum(1) / math.sqrt(tokens.shape[1]),
    "weightedmean": lambda tokens: (
        tokens.flip(1).cumsum(1).sum(1) / math.comb(tokens.shape[1] + 1, 2)
    ),
    "lasttoken": lambda tokens: tokens[:, -1],
}


class SentenceEncoder(nn.Module):
    """Maps texts to features ``[N, width]``. A model with no settings gives its tokens' mean."""

    def __init__(self, name: str = DEFAULT) -> None:
        with guarded(f"{name} cannot be loaded as a sentence encoder"):
            from transformers import AutoTokenizer

            model, architecture, _ = load_weights(name, "input_ids", "texts")
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            places = getattr(model.config, "max_position_embeddings", LONGEST)
            settings = _settings(name, min(tokenizer.model_max_length, places, LONGEST))
            description = {"name": name, "config": architecture, **settings}
            self._assemble(model, tokenizer.backend_tokenizer.to_str(), description)
            self(["A trial."])

    @classmethod
    def from_state(cls, description: dict[str, Any], tensors: Named) -> Self:
        """Offline."""
        encoder, weights = cls.__new__(cls), dict(tensors)
        with guarded("the sentence encoder cannot be rebuilt"):
            tokenizer = weights.pop("tokenizer").numpy().tobytes().decode()
            encoder._assemble(build(description["config"]), tokenizer, description)
        encoder.model.load_state_dict(to_installed(encoder.model, weights))
        return encoder

    def tensors(self) -> Named:
        """The weights under the hub's names, and the tokenizer's JSON as bytes."""
        text = bytearray(self.tokenizer.to_str().encode())
        weights = to_hub(self.model, self.model.state_dict())
        return weights | {"tokenizer": torch.frombuffer(text, dtype=torch.uint8)}

    @torch.no_grad()
    def forward(self, texts: Sequence[str], report: Callable[[float], object] = id) -> Tensor:
        """On the CPU. ``report`` is told the share that is done."""
        prompt, lower = self.description["prompt"], self.description["lower"]
        texts = [prompt + (text.lower() if lower else text).strip() for text in texts]
        ids = [encoding.ids or [0] for encoding in self.tokenizer.encode_batch(texts)]
        order: list[int] = []
        parts = []
        for batch in _of_equal_length(ids):
            inputs = torch.tensor([ids[place] for place in batch], device=self.model.device)
            tokens = self.model(inputs, attention_mask=torch.ones_like(inputs)).last_hidden_state
            pooled = [_POOLINGS[name](tokens) for name in self.description["poolings"]]
            parts.append(torch.cat(pooled, 1).cpu())
            order += batch
            report(len(order) / len(ids))
        features = torch.cat(parts)[torch.tensor(order).argsort()]
        return F.normalize(features) if self.description["normalize"] else features

    def _assemble(self, model: Any, tokenizer: str, description: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self.model, self.description = model, description
        self.model.pooler = None
        self.tokenizer = Tokenizer.from_str(tokenizer)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(description["tokens"])
        self.eval()


def _of_equal_length(ids: list[list[int]]) -> Iterator[list[int]]:
    """Batches that need no padding, which would cost time and make a text depend on the others."""
    places: dict[int, list[int]] = {}
    for place, tokens in enumerate(ids):
        places.setdefault(len(tokens), []).append(place)
    for length, members in places.items():
        size = max(TOKENS // length, 1)
        yield from (members[start : start + size] for start in range(0, len(members), size))


def _settings(name: str, longest: int) -> dict[str, Any]:
    """From the files that the sentence-transformers library keeps beside the weights."""
    paths = {}
    for module in _json(name, "modules.json") or ():
        if (kind := module["type"].rpartition(".")[2]) not in _MODULES:
            raise ValueError(f"it has a {kind} module; only {', '.join(_MODULES)} are supported")
        paths[kind] = module["path"]
    if not paths and not Path(name).is_dir():  # offline, they may only be absent from the cache
        warnings.warn(
            f"found no pooling settings for {name}; it gives its tokens' mean", stacklevel=1
        )
    pooling = _json(name, f"{paths['Pooling']}/config.json") if "Pooling" in paths else {}
    own, general = (_json(name, f"{stem}.json") for stem in _SETTINGS)
    prompt = general.get("prompts", {}).get(general.get("default_prompt_name"), "")
    if prompt and not pooling.get("include_prompt", True):
        raise ValueError("it leaves its prompt out of the pooling, which is not supported")
    return {
        "poolings": _poolings(pooling),
        "normalize": "Normalize" in paths,
        "tokens": own.get("max_seq_length") or longest,
        "lower": own.get("do_lower_case", False),
        "prompt": prompt,
    }


def _poolings(config: dict[str, Any]) -> list[str]:
    """Named in one entry or, in older models, by flags such as ``pooling_mode_cls_token``."""
    flags = {
        re.sub("^pooling_mode_|_tokens?$", "", key) for key, on in config.items() if on is True
    }
    named = config.get("pooling_mode") or [name for name in _POOLINGS if name in flags] or "mean"
    names = [named] if isinstance(named, str) else named
    return [name.removesuffix("_tokens") for name in names]


def _json(name: str, file: str) -> Any:
    """Empty if the model has no such file."""
    from transformers.utils import cached_file

    path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return json.loads(Path(path).read_bytes()) if path else {}

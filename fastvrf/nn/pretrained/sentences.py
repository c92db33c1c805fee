"""A sentence encoder from the Hugging Face hub or a folder, pooled as its own settings say."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf.nn.pretrained.isolation import calling_transformers
from fastvrf.nn.pretrained.loading import build_untrained, load_published
from fastvrf.nn.pretrained.sentence_settings import POOLINGS, read_sentence_settings
from fastvrf.nn.pretrained.weight_names import NamedTensors, to_hub_names, to_installed_names

DEFAULT_SENTENCE_MODEL = "sentence-transformers/all-mpnet-base-v2"
TOKENS_PER_BATCH = 2048
MAX_TOKENS = 512  # of a text, where the model's settings give no limit


class SentenceEncoder(nn.Module):
    """A pretrained text model, which maps texts to features ``[N, width]``.

    Args:
        name: a model on the hub, or a folder. One with no settings gives its tokens' mean.
    """

    def __init__(self, name: str = DEFAULT_SENTENCE_MODEL) -> None:
        with calling_transformers(f"{name} cannot be loaded as a sentence encoder"):
            from transformers import AutoTokenizer

            model, architecture, _ = load_published(name, "input_ids", "texts")
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if not set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens):
                raise ValueError("it has no tokenizer; save that in the same folder")
            positions = getattr(model.config, "max_position_embeddings", MAX_TOKENS)
            max_tokens = min(tokenizer.model_max_length, positions, MAX_TOKENS)
            settings = read_sentence_settings(name, max_tokens)
            description = {"name": name, "config": architecture, **settings}
            self._initialize(model, tokenizer.backend_tokenizer.to_str(), description)
            self(["A trial."])  # so that a model that cannot encode is refused now

    @classmethod
    def from_state(cls, description: dict[str, Any], tensors: NamedTensors) -> Self:
        """Rebuild an encoder offline, from its ``description`` and what its ``tensors`` gave."""
        encoder = cls.__new__(cls)
        weights = dict(tensors)
        with calling_transformers("the sentence encoder cannot be rebuilt"):
            tokenizer_json = weights.pop("tokenizer").numpy().tobytes().decode()
            encoder._initialize(build_untrained(description["config"]), tokenizer_json, description)
        encoder.model.load_state_dict(to_installed_names(encoder.model, weights))
        return encoder

    def tensors(self) -> NamedTensors:
        """Return the tensors to store: weights under the hub's names, and the tokenizer's JSON."""
        tokenizer_json = bytearray(self.tokenizer.to_str().encode())
        weights = to_hub_names(self.model, self.model.state_dict())
        return weights | {"tokenizer": torch.frombuffer(tokenizer_json, dtype=torch.uint8)}

    @torch.no_grad()
    def forward(
        self, texts: Sequence[str], on_progress: Callable[[float], object] = lambda done: None
    ) -> Tensor:
        """Compute the features of texts, ``[N, width]``, and return them on the CPU.

        Args:
            texts: N strings. Long ones are cut to the model's limit.
            on_progress: called after each batch, with the share of the texts that is done.
        """
        token_ids = self._tokenize(texts)
        order: list[int] = []
        parts = []
        for batch in _batches_of_equal_length(token_ids):
            parts.append(self._encode([token_ids[index] for index in batch]))
            order += batch
            on_progress(len(order) / len(token_ids))
        features = torch.cat(parts)[torch.tensor(order).argsort()]
        return F.normalize(features) if self.description["normalize"] else features

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Turn each text into at least one token id, after the model's prompt and lowercasing."""
        if self.description["lower"]:
            texts = [text.lower() for text in texts]
        prompted = [self.description["prompt"] + text.strip() for text in texts]
        return [encoding.ids or [0] for encoding in self.tokenizer.encode_batch(prompted)]

    def _encode(self, token_ids: list[list[int]]) -> Tensor:
        """Run the model on texts of one length, and pool each one's tokens to a row on the CPU."""
        inputs = torch.tensor(token_ids, device=self.model.device)
        tokens = self.model(inputs, attention_mask=torch.ones_like(inputs)).last_hidden_state
        pooled = [POOLINGS[name](tokens) for name in self.description["poolings"]]
        return torch.cat(pooled, 1).cpu()

    def _initialize(self, model: Any, tokenizer_json: str, description: dict[str, Any]) -> None:
        """Set the module up around a model of ``transformers``, for both constructors."""
        from tokenizers import Tokenizer

        super().__init__()
        self.model = model
        self.model.pooler = None
        self.description = description
        self.tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(description["tokens"])
        self.eval()


def _batches_of_equal_length(token_ids: list[list[int]]) -> Iterator[list[int]]:
    """Yield the texts' indices in batches that need no padding.

    Padding would cost time, and make a text's features depend on the other texts.
    """
    by_length: dict[int, list[int]] = {}
    for index, tokens in enumerate(token_ids):
        by_length.setdefault(len(tokens), []).append(index)
    for length, indices in by_length.items():
        batch_size = max(TOKENS_PER_BATCH // length, 1)
        for start in range(0, len(indices), batch_size):
            yield indices[start : start + batch_size]

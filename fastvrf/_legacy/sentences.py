"""The sentence encoder in 0.2.0's fitted models, which hold its settings and not its files."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf._byte_tensors import bytes_to_tensor, tensor_to_bytes
from fastvrf.nn.pretrained.isolation import calling_transformers
from fastvrf.nn.pretrained.loading import build_untrained
from fastvrf.nn.pretrained.sentences import encode_by_length
from fastvrf.nn.pretrained.weight_names import NamedTensors, to_hub_names, to_installed_names


def _position_weighted_mean(tokens: Tensor) -> Tensor:
    """Average each text's tokens with the weights 1, 2, 3 and so on, in their order."""
    total_weight = math.comb(tokens.shape[1] + 1, 2)
    return tokens.flip(1).cumsum(1).sum(1) / total_weight


# From [texts, tokens, width] to [texts, width].
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.amax(1),
    "mean": lambda tokens: tokens.mean(1),
    "mean_sqrt_len": lambda tokens: tokens.sum(1) / math.sqrt(tokens.shape[1]),
    "weightedmean": _position_weighted_mean,
    "lasttoken": lambda tokens: tokens[:, -1],
}


class DescribedSentenceEncoder(nn.Module):
    """Does what ``SentenceEncoder`` does, from a record's description and tensors."""

    def __init__(self, description: dict[str, Any], tensors: NamedTensors) -> None:
        super().__init__()
        weights = dict(tensors)
        with calling_transformers("the sentence encoder cannot be rebuilt"):
            from tokenizers import Tokenizer

            self.tokenizer = Tokenizer.from_str(tensor_to_bytes(weights.pop("tokenizer")).decode())
            self.model = build_untrained(description["config"])
        self.description = description
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(description["tokens"])
        self.model.pooler = None
        self.model.load_state_dict(to_installed_names(self.model, weights))
        self.eval()

    def tensors(self) -> NamedTensors:
        return stored_tensors(self)

    @torch.no_grad()
    def forward(self, texts: Sequence[str], on_progress: Callable[[float], object]) -> Tensor:
        if self.description["lower"]:
            texts = [text.lower() for text in texts]
        prompted = [self.description["prompt"] + text.strip() for text in texts]
        token_ids = [encoding.ids or [0] for encoding in self.tokenizer.encode_batch(prompted)]
        features = encode_by_length(self._encode, token_ids, map(len, token_ids), on_progress)
        return F.normalize(features) if self.description["normalize"] else features

    def _encode(self, token_ids: list[list[int]]) -> Tensor:
        """Run the model on texts of one length, and pool each one's tokens to a row."""
        inputs = torch.tensor(token_ids, device=self.model.device)
        tokens = self.model(inputs, attention_mask=torch.ones_like(inputs)).last_hidden_state
        return torch.cat([POOLINGS[name](tokens) for name in self.description["poolings"]], 1)


def stored_tensors(encoder: Any) -> NamedTensors:
    """The weights and the tokenizer's JSON, of such an encoder or of one that 0.2.0 pickled."""
    tokenizer_json = encoder.tokenizer.to_str().encode()
    weights = to_hub_names(encoder.model, encoder.model.state_dict())
    return weights | {"tokenizer": bytes_to_tensor(tokenizer_json)}

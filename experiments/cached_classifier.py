"""A text classifier that embeds each sentence once, over all fits and runs."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from fastvrf._files import cache_folder
from fastvrf.estimators import FewShotClassifier
from fastvrf.estimators.pretrained_encoders import TextEncoder
from fastvrf.nn.pretrained import sentences


class _CachedTextEncoder(TextEncoder):
    """Keeps the embeddings of its texts in a file of the cache."""

    def __init__(self, name: str) -> None:
        super().__init__(sentences.SentenceEncoder(name), torch.device("cpu"))
        self.path = cache_folder() / f"{name.partition('/')[2]}.pt"
        self.known = torch.load(self.path) if self.path.exists() else {}

    def encode_texts(self, texts: Sequence[str], on_progress: Any = None) -> torch.Tensor:
        if new := sorted({*texts} - {*self.known}):
            self.known |= zip(new, super().encode_texts(new), strict=True)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(self.known, self.path)
        return torch.stack([self.known[text] for text in texts])


class CachedTextClassifier(FewShotClassifier):
    """The classifier, with one cached encoder for each backbone. It must be given a backbone."""

    encoders = staticmethod(cache(_CachedTextEncoder))

    def _open_encoder(self, inputs: Any, use_head: bool) -> Any:
        return self.encoders(self.backbone)

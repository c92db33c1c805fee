"""The encoders that embed images or texts with a pretrained model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fastvrf.data.io.images import decode
from fastvrf.errors import InputError
from fastvrf.estimators.encoder import Encoder, OnProgress, ignore_progress
from fastvrf.estimators.record import ENCODER_PREFIX, ModelRecord, with_prefix
from fastvrf.nn.pretrained import Pretrained, with_hub_names
from fastvrf.nn.pretrained.sentences import SentenceEncoder


class ImageEncoder(Encoder):
    """Embeds each image whole, squeezed to a square."""

    kind = "whole images"  # in a record
    takes_images = True

    def __init__(self, backbone: Pretrained, device: torch.device) -> None:
        super().__init__()
        self.backbone = backbone.to(device)
        self.device = device

    def encode_rows(self, rows: np.ndarray) -> Tensor:
        raise InputError(f"{self.backbone.description['name']} takes images, not rows of numbers")

    def to_record(self) -> ModelRecord:
        description = {"kind": self.kind, **self.backbone.description}
        weights = with_hub_names(self.backbone, self.backbone.model.state_dict(prefix="model."))
        return ModelRecord({"encoder": description}, with_prefix(ENCODER_PREFIX, weights))

    @classmethod
    def from_record(cls, record: ModelRecord, device: torch.device) -> Self:
        backbone = Pretrained.from_description(record.values["encoder"])
        backbone.load_state_dict(record.tensors_under(ENCODER_PREFIX))
        return cls(backbone, device)

    def _read_image(self, path: Path) -> Tensor:
        side = self.backbone.image_size
        image = self._as_square(decode(path, str(path), side, self.levels), side)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255

    def _as_square(self, image: Image.Image, side: int) -> Image.Image:
        return image.resize((side, side), Image.Resampling.BICUBIC)

    @torch.no_grad()
    def _run_network(self, inputs: Tensor) -> Tensor:
        return self.backbone(inputs.to(self.device)).cpu().double()


class TextEncoder(Encoder):
    """Embeds texts with a sentence encoder, and takes numbers as they are."""

    kind = "sentence-transformers"  # in a record
    takes_texts = True

    def __init__(self, backbone: SentenceEncoder, device: torch.device) -> None:
        super().__init__()
        self.backbone = backbone.to(device)

    def encode_texts(
        self, texts: Sequence[str], on_progress: OnProgress = ignore_progress
    ) -> Tensor:
        """Embed each distinct text once, so that equal texts get equal features."""
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        features = self.backbone(list(places), on_progress).double()
        return features[[places[text] for text in texts]]

    def to_record(self) -> ModelRecord:
        description = {"kind": self.kind, **self.backbone.description}
        weights = self.backbone.tensors()
        return ModelRecord({"encoder": description}, with_prefix(ENCODER_PREFIX, weights))

    @classmethod
    def from_record(cls, record: ModelRecord, device: torch.device) -> Self:
        weights = record.tensors_under(ENCODER_PREFIX)
        return cls(SentenceEncoder.from_state(record.values["encoder"], weights), device)

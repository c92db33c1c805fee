"""Photographs and texts as the fitted models of 0.1.0 and 0.2.0 see them."""

from typing import Any, Self

import torch
from PIL import Image, ImageOps

from fastvrf._legacy.sentences import DescribedSentenceEncoder
from fastvrf.estimators.pretrained_encoders import ImageEncoder, TextEncoder
from fastvrf.estimators.record import ENCODER_PREFIX, ModelRecord


class CroppingEncoder(ImageEncoder):
    """Embeds the central square of each image."""

    kind = "pretrained"

    def _as_square(self, image: Image.Image, side: int) -> Image.Image:
        return ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)


class DescribedTextEncoder(TextEncoder):
    """Embeds texts by the settings in a record."""

    kind = "sentences"

    @classmethod
    def from_record(cls, record: ModelRecord, device: torch.device) -> Self:
        tensors = record.tensors_under(ENCODER_PREFIX)
        backbone: Any = DescribedSentenceEncoder(record.values["encoder"], tensors)
        return cls(backbone, device)


RELEASED_ENCODERS = (CroppingEncoder, DescribedTextEncoder)

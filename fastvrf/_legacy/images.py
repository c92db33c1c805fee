"""How 0.1.0 read images of more than 8 bits. Its models and runs have None for their levels."""

import numpy as np
from PIL import Image

from fastvrf.data.io.bit_depth import DepthRule, ImageFile, MeasuredRange
from fastvrf.data.io.levels import Levels


class FixedRange:
    """The ``DepthRule`` that takes floats from 0 to 1, and integers from 0 to 65,535.

    Colors keep their high bytes, and MinIsWhite is heeded only up to 8 bits.
    """

    def to_8_bits(self, image: Image.Image, file: ImageFile, name: str) -> Image.Image:
        if image.mode != "F" and not image.mode.startswith("I"):
            image.load()
            return image
        scaled = np.nan_to_num(np.asarray(image)) * (255.0 if image.mode == "F" else 1 / 257)
        return Image.fromarray(np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8))


def depth_rule(levels: Levels) -> DepthRule:
    """The rule that a model's or a run's stored levels stand for."""
    return FixedRange() if levels is None else MeasuredRange(levels)

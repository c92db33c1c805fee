"""How 0.1.0 read images of more than 8 bits. Its models and runs have None for their levels."""

import numpy as np
from PIL import Image

StoredLevels = dict[str, list[float]] | None


class FixedRange:
    """The ``DepthRule`` that takes floats from 0 to 1, and integers from 0 to 65,535.

    Colors keep their high bytes, and MinIsWhite is heeded only up to 8 bits.
    """

    def to_8_bits(self, image: Image.Image, file: object, name: str) -> Image.Image:
        if image.mode != "F" and not image.mode.startswith("I"):
            image.load()
            return image
        scaled = np.nan_to_num(np.asarray(image)) * (255.0 if image.mode == "F" else 1 / 257)
        return Image.fromarray(np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8))


def earlier_rule(levels: StoredLevels) -> FixedRange | None:
    """The rule that these levels stand for, unless that is today's."""
    return FixedRange() if levels is None else None


def stored_ranges(levels: StoredLevels) -> dict[str, list[float]]:
    """The ranges that were measured for a model or a run, which 0.1.0 never did."""
    return {} if levels is None else levels

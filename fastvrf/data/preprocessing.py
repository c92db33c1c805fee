"""What a run did to its inputs, so that new ones can be given the same."""

import os
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from fastvrf.data.datasets.photos import center_square
from fastvrf.data.io.images import decode
from fastvrf.data.io.levels import Levels
from fastvrf.errors import InputError


class Preprocessing(NamedTuple):
    """How files became a model's inputs.

    Attributes:
        input_shape: of one input. An image is ``[channels, rows, columns]``, from 0 to 1.
        levels: black and white, for images of more than 8 bits.
        drawings: the images were light strokes on black.
        columns: the names of a table's features, in order.
    """

    input_shape: tuple[int, ...]
    levels: Levels
    drawings: bool = False
    columns: list[str] | None = None

    def read_image(self, path: str | os.PathLike[str]) -> Tensor:
        """Read an image file, and prepare it as the model's training images were."""
        if len(self.input_shape) != 3 or self.input_shape[1] != self.input_shape[2]:
            shape = list(self.input_shape)
            raise InputError(f"the model's inputs have shape {shape}, and are no square images")
        channels, side, _ = self.input_shape
        image = decode(Path(path), str(path), side, self.levels)
        pixels = center_square(image, channels, side) / 255
        on_light_paper = self.drawings and pixels.median() > 0.5
        return 1 - pixels if on_light_paper else pixels

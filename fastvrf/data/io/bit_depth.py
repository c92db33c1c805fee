"""Images with more than 8 bits a sample: their samples in full, and how those become bytes."""

import io
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import ExifTags, Image

from fastvrf.data.io.levels import Ranges, to_bytes
from fastvrf.errors import InputError

ImageFile = Path | io.BytesIO
_DEEP_COLOR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's raw modes, with their byte order
_SEPARATE_PLANES = 2  # a TIFF's PlanarConfiguration
_MIN_IS_WHITE = 0  # a TIFF's PhotometricInterpretation


class DepthRule(Protocol):
    """A way to bring any image to 8 bits a sample."""

    def to_8_bits(self, image: Image.Image, file: ImageFile, name: str) -> Image.Image:
        """Decode an image that was opened from ``file``. Errors call it ``name``."""


class MeasuredRange(NamedTuple):
    """The ``DepthRule`` that scales by the levels which were measured on a model's images."""

    levels: Ranges

    def to_8_bits(self, image: Image.Image, file: ImageFile, name: str) -> Image.Image:
        samples = deep_samples(image, file)
        if samples is None:
            image.load()
            return image
        pixels = to_bytes(samples, self.levels, name)
        if _tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == _MIN_IS_WHITE:
            pixels = 255 - pixels  # Pillow heeds that only up to 8 bits
        scaled = Image.fromarray(pixels)
        if image.mode == "RGBA":
            scaled.putalpha(image.getchannel("A"))
        return scaled


def require_interleaved(image: Image.Image, name: str) -> None:
    """Refuse a TIFF with a plane of more than 8 bits for each color, which Pillow garbles."""
    is_planar = _tiff_tag(image, ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES
    bits = _tiff_tag(image, ExifTags.Base.BitsPerSample) or 1
    if is_planar and len(image.getbands()) > 1 and np.max(bits) > 8:
        raise InputError(f"{name} is a planar TIFF of more than 8 bits; save it interleaved")


def deep_samples(image: Image.Image, file: ImageFile) -> np.ndarray | None:
    """An image's samples, ``[H, W]`` or ``[H, W, 3]``; None, undecoded, for 8 bits or fewer."""
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image)
    tiles = getattr(image, "tile", None)
    if not tiles:
        return None
    codec, _, _, arguments = tiles[0]

    def decoded_with(change: Callable[[Any], Any]) -> np.ndarray:
        """The bytes that the file gives once each of its decoder's tiles is changed."""
        with Image.open(file, formats=[str(image.format)]) as again:
            again.tile = [change(tile) for tile in again.tile]
            return np.asarray(again).astype(np.uint16)

    # Of several bands, Pillow keeps the high bytes. Told of another layout, it gives the low ones.
    if arguments == "LA;16B":
        both = decoded_with(lambda tile: tile._replace(args="RGBA"))
        return both[..., 0] << 8 | both[..., 1]
    if codec == "ppm" and arguments == ("RGB", 65535):  # a lower maximum says where white is
        high = decoded_with(lambda tile: tile._replace(codec_name="raw", args="RGB;16B"))
        low = decoded_with(lambda tile: tile._replace(codec_name="raw", args="RGB;16L"))
        return high << 8 | low
    if not _DEEP_COLOR.search(str(arguments)):
        return None
    low = decoded_with(lambda tile: tile._replace(args=_byte_swapped(tile.args)))
    return (np.asarray(image).astype(np.uint16) << 8 | low)[..., :3]


def _tiff_tag(image: Image.Image, tag: int) -> Any:
    """The value of a tag; None if the image lacks it, or is no TIFF."""
    return getattr(image, "tag_v2", {}).get(tag)


def _byte_swapped(arguments: Any) -> Any:
    """A decoder's arguments, with the other byte order in the raw mode, which is alone or first."""
    if isinstance(arguments, tuple):
        return (_byte_swapped(arguments[0]), *arguments[1:])
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    return _DEEP_COLOR.sub(lambda mode: mode[1] + opposite[mode[2]], arguments)

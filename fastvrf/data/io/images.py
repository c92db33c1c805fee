"""Users' images: found among the litter of their folders, and read as a viewer shows them."""

import importlib
import io
import os
import re
import struct
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin

from fastvrf.data.io.levels import Levels, fit_levels, to_bytes
from fastvrf.errors import InputError

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "SUN", "HEIF")
_HEIF = (".heic", ".heif")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".ras", *_HEIF),
)
_LARGEST_JPEG = 4  # times the limit on pixels; a progressive one is held whole as it is decoded
_UNREADABLE = (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # Pillow's raw modes, with their byte order
_TO_UPRIGHT = {  # by the EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: Path) -> Image.Image:
    """The picture in sRGB, upright, on white where it is transparent."""
    return decode(path, str(path), None, {})


def list_images(folder: Path) -> list[Path]:
    """Every image under the folder, sorted."""
    return [folder / name for name in walk(folder) if is_image(name)]


def class_folders(folder: Path) -> dict[str, list[Path]]:
    """The images of each subfolder, by its name."""
    layout = "expected one subfolder of images for each class"
    images = list_images(folder)
    classes: dict[str, list[Path]] = {name: [] for name in subfolders(folder)}
    if not classes:
        raise InputError(f"{folder} has no subfolders; {layout}")
    for image in images:
        if image.parent == folder:
            raise InputError(f"{image} belongs to no class; {layout}")
        classes[image.parts[len(folder.parts)]].append(image)
    for name, members in classes.items():
        if not members:
            raise InputError(f"{folder / name} holds no images; {layout}")
    return classes


def subfolders(folder: Path) -> list[str]:
    return sorted(p.name for p in folder.iterdir() if p.is_dir() and not is_litter(p.name))


def walk(folder: Path) -> list[str]:
    """The sorted relative names of the files under the folder, without litter."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list the folder {error.filename}: {error.strerror}") from error

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        relative = Path(parent).relative_to(folder)
        if os.path.islink(parent) and any((folder / p).samefile(parent) for p in relative.parents):
            folders[:] = files[:] = []  # a link back to a folder on the way here
        folders[:] = [name for name in folders if not is_litter(name)]
        prefix = "".join(f"{part}/" for part in relative.parts)
        names += [prefix + name for name in files if not is_litter(name)]
    return sorted(names)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def measure_levels(paths: Iterable[Path]) -> dict[str, list[float]]:
    """Unreadable images are left to ``decode``."""

    def deep_images() -> Iterator[np.ndarray | None]:
        for path in paths:
            with suppress(InputError), _opened(path, str(path), None) as image:
                yield _deep_samples(image, path)

    return fit_levels(deep_images())


def decode(
    file: Path | io.BytesIO, name: str, side: int | None = None, levels: Levels = None
) -> Image.Image:
    """As ``read_image``. Given the side that is needed, a large JPEG is decoded at a fraction."""
    with _opened(file, name, side) as image:
        shown = _in_srgb(_in_bytes(image, file, name, levels), image.info.get("icc_profile"))
        # Pillow's `exif_transpose` writes the other tags back, and fails on a camera's odd ones.
        # A TIFF was turned as it was loaded, and has lost its tag.
        turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        shown.info = {}  # so that nothing turns or converts it again
        return shown if turn is None else shown.transpose(turn)


@cache
def _formats() -> list[str]:
    Image.init()
    with suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _opened(file: Path | io.BytesIO, name: str, side: int | None) -> Iterator[Image.Image]:
    """Not yet decoded. The limit on pixels is for those that will be."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of damaged tags, which viewers pass over
            _open(file) as image,
        ):
            if side is not None:
                image.draft(None, (2 * side, 2 * side))
            if Image.MAX_IMAGE_PIXELS and image.width * image.height > Image.MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{name} has more than {Image.MAX_IMAGE_PIXELS:,} pixels, the limit; scale it down"
        ) from error
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or of an unknown format"
        if name.lower().endswith(_HEIF) and "HEIF" not in _formats():
            reason = "for HEIC, run pip install pillow-heif, or export it as JPEG"
        raise InputError(f"{name} is not a readable image: {reason}") from error


def _open(file: Path | io.BytesIO) -> Image.Image:
    """Pillow refuses a large JPEG by its whole size, though only a fraction may be decoded."""
    try:
        return Image.open(file, formats=_formats())
    except Image.DecompressionBombError as error:
        if isinstance(file, io.BytesIO):
            file.seek(0)
        try:
            image = JpegImagePlugin.JpegImageFile(file)
        except SyntaxError:  # it is of another format
            raise error from None
        if image.width * image.height > _LARGEST_JPEG * (Image.MAX_IMAGE_PIXELS or 0):
            image.close()
            raise
        return image


def _in_bytes(
    image: Image.Image, file: Path | io.BytesIO, name: str, levels: Levels
) -> Image.Image:
    earliest = levels is None  # that rule took colours' high bytes, and knew no MinIsWhite
    tiff_tags = getattr(image, "tag_v2", {})
    planes = tiff_tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    if planes and np.max(tiff_tags.get(ExifTags.Base.BitsPerSample, 1)) > 8:  # Pillow garbles it
        raise InputError(f"{name} is a planar TIFF of more than 8 bits; save it interleaved")
    samples = None if earliest and len(image.getbands()) > 1 else _deep_samples(image, file)
    if samples is None:
        image.load()
        return image
    pixels = to_bytes(samples, levels, name)
    if not earliest and tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        pixels = 255 - pixels  # MinIsWhite, which Pillow heeds only up to 8 bits
    scaled = Image.fromarray(pixels)
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    return scaled


def _deep_samples(image: Image.Image, file: Path | io.BytesIO) -> np.ndarray | None:
    """``[H, W]`` or ``[H, W, 3]``; None, with nothing decoded, if they have 8 bits or fewer."""
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image)
    # Of several bands, Pillow keeps the high bytes. Told of another layout, it gives the low ones.
    tiles = getattr(image, "tile", None) or []
    codec, _, _, arguments = tiles[0] if tiles else (None,) * 4
    if arguments == "LA;16B":
        both = _redecoded(file, lambda tile: tile._replace(args="RGBA"))
        return both[..., 0] << 8 | both[..., 1]
    if (codec, arguments) == ("ppm", ("RGB", 65535)):  # a lower maximum says where white is
        high = _redecoded(file, lambda tile: tile._replace(codec_name="raw", args="RGB;16B"))
        low = _redecoded(file, lambda tile: tile._replace(codec_name="raw", args="RGB;16L"))
        return high << 8 | low
    if not _DEEP_COLOUR.search(str(arguments)):
        return None
    low = _redecoded(file, lambda tile: tile._replace(args=_byte_swapped(tile.args)))
    return (np.asarray(image).astype(np.uint16) << 8 | low)[..., :3]


def _redecoded(file: Path | io.BytesIO, change: Callable[[Any], Any]) -> np.ndarray:
    with Image.open(file, formats=_formats()) as image:
        image.tile = [change(tile) for tile in image.tile]
        return np.asarray(image).astype(np.uint16)


def _byte_swapped(arguments: Any) -> Any:
    """A decoder's arguments: its raw mode, alone or first."""
    if isinstance(arguments, tuple):
        return (_byte_swapped(arguments[0]), *arguments[1:])
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    return _DEEP_COLOUR.sub(lambda mode: mode[1] + opposite[mode[2]], arguments)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("L", "RGB", "CMYK"):  # the modes that profiles describe
        image = image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError):  # a viewer ignores a profile that does not fit
            srgb = ImageCms.createProfile("sRGB")
            transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, image.mode, "RGB")
            image = transform.apply(image)
    return image.convert("RGB")

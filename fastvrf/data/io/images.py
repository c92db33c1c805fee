"""Users' images: found among the litter of their folders, and read as a viewer shows them."""

import importlib
import io
import os
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms

from fastvrf._image_names import HEIF_SUFFIXES, is_image
from fastvrf._legacy.images import earlier_rule, stored_ranges
from fastvrf.data.io.bit_depth import (
    DepthRule,
    ImageFile,
    MeasuredRange,
    deep_samples,
    require_interleaved,
)
from fastvrf.data.io.levels import UNMEASURED, Levels, Ranges, fit_levels
from fastvrf.errors import InputError

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "SUN", "HEIF")
_LIMIT_LOCK = threading.Lock()
_UNREADABLE = (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error)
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
    return decode(path, str(path), side=None, levels=UNMEASURED)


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
    """The sorted names of the folders in this one, without litter."""
    return sorted(p.name for p in folder.iterdir() if p.is_dir() and not is_litter(p.name))


def walk(folder: Path) -> list[str]:
    """The sorted relative names of the files under the folder, without litter."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list the folder {error.filename}: {error.strerror}") from error

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        relative = Path(parent).relative_to(folder)
        ancestors = (folder / ancestor for ancestor in relative.parents)
        if os.path.islink(parent) and any(ancestor.samefile(parent) for ancestor in ancestors):
            folders.clear()  # a link back to a folder on the way here
            continue
        folders[:] = [name for name in folders if not is_litter(name)]
        prefix = "".join(f"{part}/" for part in relative.parts)
        names += [prefix + name for name in files if not is_litter(name)]
    return sorted(names)


def is_litter(name: str) -> bool:
    """Whether a file or a folder is hidden, or is one that operating systems leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def measure_levels(paths: Iterable[Path]) -> Ranges:
    """The levels that hold the samples of all these images. Unreadable ones are passed over."""

    def deep_images() -> Iterator[np.ndarray | None]:
        for path in paths:
            with suppress(InputError), _opened(path, str(path), None) as image:
                yield deep_samples(image, path)

    return fit_levels(deep_images())


def decode(file: ImageFile, name: str, side: int | None, levels: Levels) -> Image.Image:
    """The picture in sRGB, upright, on white where it is transparent.

    Args:
        file: its path or its content.
        name: what errors call it.
        side: the size that is needed, so that a large JPEG is decoded at a fraction; or None.
        levels: black and white, if it has more than 8 bits.
    """
    rule: DepthRule = earlier_rule(levels) or MeasuredRange(stored_ranges(levels))
    with _opened(file, name, side) as image:
        require_interleaved(image, name)
        in_8_bits = rule.to_8_bits(image, file, name)
        shown = _in_srgb(in_8_bits, image.info.get("icc_profile"))
        # Pillow's `exif_transpose` writes the other tags back, and fails on a camera's odd ones.
        # A TIFF was turned as it was loaded, and has lost its tag.
        turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        shown.info = {}  # so that nothing turns or converts it again
        return shown if turn is None else shown.transpose(turn)


@cache
def _formats() -> list[str]:
    """The formats that we read, of those that Pillow and its plugins have here."""
    Image.init()
    with suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _opened(file: ImageFile, name: str, side: int | None) -> Iterator[Image.Image]:
    """Open an image without decoding it, and turn Pillow's errors into ones that name it.

    The limit on pixels is for those that will be decoded.
    """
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
        if name.lower().endswith(HEIF_SUFFIXES) and "HEIF" not in _formats():
            reason = "for HEIC, run pip install pillow-heif, or export it as JPEG"
        raise InputError(f"{name} is not a readable image: {reason}") from error


def _open(file: ImageFile) -> Image.Image:
    """Open an image, even a JPEG that Pillow finds too large, since a fraction may be decoded."""
    try:
        return Image.open(file, formats=_formats())
    except Image.DecompressionBombError:
        with suppress(Image.UnidentifiedImageError), _limit_doubled():
            return Image.open(file, formats=["JPEG"])
        raise


@contextmanager
def _limit_doubled() -> Iterator[None]:
    """Let Pillow open four times its limit on pixels in the block, where it opens twice that.

    More is refused, since a progressive JPEG is held whole as it is decoded.
    """
    with _LIMIT_LOCK:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = limit and 2 * limit
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """The image in RGB, converted from its ICC profile, with white behind its transparency."""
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

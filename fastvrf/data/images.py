"""Users' images: found among the litter of their folders, and read as a viewer shows them."""

import io
import os
import struct
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms

from fastvrf.data.errors import InputError

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "SUN")
_HEIF = (".heic", ".heif")  # listed, so that they are refused by name rather than passed over
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".ras", *_HEIF),
)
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
    return decode(path, str(path))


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


def decode(file: Path | io.BytesIO, name: str, side: int | None = None) -> Image.Image:
    """As ``read_image``. Given the side that is needed, a large JPEG is decoded at a fraction."""
    Image.init()
    try:
        with warnings.catch_warnings(action="ignore"):  # of damaged tags, which viewers pass over
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(file, formats=[f for f in _FORMATS if f in Image.OPEN]) as image:
                if side is not None:
                    image.draft(None, (2 * side, 2 * side))
                return _as_shown(image)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise InputError(
            f"{name} has more than {Image.MAX_IMAGE_PIXELS:,} pixels, the limit; scale it down"
        ) from error
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or of an unknown format"
        if name.lower().endswith(_HEIF):
            reason = "HEIC is not supported, so export it as JPEG"
        raise InputError(f"{name} is not a readable image: {reason}") from error


def _as_shown(image: Image.Image) -> Image.Image:
    # Pillow's own `exif_transpose` writes the other tags back, and fails on a camera's odd ones.
    image.load()  # this turns a TIFF, and removes its tag
    turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    shown = _in_srgb(image if turn is None else image.transpose(turn))
    shown.info = {}  # so that nothing turns or converts it again
    return shown


def _in_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip these, not scale them
        levels = np.nan_to_num(np.asarray(image)) * (255.0 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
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

"""Image files as one tensor of bytes, decoded once and then kept in the cache."""

import hashlib
import sys
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fastvrf.data.augment import PHOTOGRAPHS
from fastvrf.data.classes import ClassTasks
from fastvrf.data.io.archives import ImageFile, ImagesByClass
from fastvrf.data.io.files import cached_tensor
from fastvrf.errors import InputError

MAX_BYTES = 2**34  # of one split, which is decoded in memory
GIB = 2**30
DECODER_VERSION = 1  # part of the cache's key: raise it when `_decode_uncached` changes its result


def center_square(image: Image.Image, channels: int, side: int) -> Tensor:
    """Scale an image's largest central square to gray or RGB bytes, ``[channels, side, side]``."""
    image = image.convert("L" if channels == 1 else "RGB")
    pixels = np.array(ImageOps.fit(image, (side, side), Image.Resampling.LANCZOS))
    return torch.from_numpy(pixels).view(side, side, channels).permute(2, 0, 1)


def decode_images(images: Sequence[ImageFile], channels: int, side: int) -> Tensor:
    """Decode image files to bytes ``[N, channels, side, side]``, or take those from the cache."""
    size = len(images) * channels * side**2
    if size > MAX_BYTES:
        raise InputError(
            f"{len(images):,} images at {side} pixels take {size / GIB:.1f} GiB, and the limit "
            f"for a split is {MAX_BYTES / GIB:g} GiB; use fewer, a smaller size, or embeddings"
        )
    files = [(name, source.change_stamp(name), source.levels) for source, name in images]
    key = hashlib.sha256(ascii([DECODER_VERSION, channels, side, files]).encode()).hexdigest()
    return cached_tensor(f"pixels-{key[:32]}", lambda: _decode_uncached(images, channels, side))


def load_photo_tasks(
    split: str, classes: ImagesByClass, side: int, device: torch.device
) -> ClassTasks:
    """Decode one split's photographs as RGB squares of this side, and make tasks of them."""
    if not classes:
        raise InputError(f"the data set's {split} split has no classes; its files are incomplete")
    inputs = decode_images([image for images in classes.values() for image in images], 3, side)
    counts = torch.tensor([len(images) for images in classes.values()])
    return ClassTasks._in_order(split, list(classes), counts, inputs.to(device), PHOTOGRAPHS)


def _decode_uncached(images: Sequence[ImageFile], channels: int, side: int) -> Tensor:
    """Decode every image, with a progress bar if there is a terminal."""
    from rich.console import Console
    from rich.progress import track

    pixels = torch.empty(len(images), channels, side, side, dtype=torch.uint8)
    with_progress = track(
        images,
        "decoding images",
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    for row, image in enumerate(with_progress):
        pixels[row] = center_square(image.open(side), channels, side)
    return pixels

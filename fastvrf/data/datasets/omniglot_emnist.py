"""Across domains: train on Omniglot, then validate and test on EMNIST (Cohen et al., 2017)."""

import math
import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.augment import ANY_PEN
from fastvrf.data.classes import ClassTasks
from fastvrf.data.datasets import omniglot
from fastvrf.data.datasets.photos import decode_images
from fastvrf.data.episodes import SPLITS
from fastvrf.data.io.archives import FileSource
from fastvrf.data.io.images import subfolders
from fastvrf.data.io.search import find_source
from fastvrf.errors import InputError

IMAGES_FILE = "emnist-byclass-test-images-idx3-ubyte"
LABELS_FILE = "emnist-byclass-test-labels-idx1-ubyte"
LAYOUT = (
    "emnist/emnist.zip or the folder emnist/, holding <0 to 61>/*.png, or torchvision's "
    f"EMNIST/raw/, holding {IMAGES_FILE} and {LABELS_FILE}"
)
USUAL_PATHS = ["emnist/emnist", "emnist"]
CLASSES = 62
EXAMPLES_PER_CLASS = 200  # as in the subset of Dong and Xing (2018)
IDX_BYTES_MAGIC = 0x800  # an IDX file of bytes begins with this plus its number of dimensions


def load(data: Path | None, split: str, device: torch.device) -> ClassTasks:
    """Load one split: Omniglot for training, and otherwise half of EMNIST's classes."""
    if split == "train":
        return _load_omniglot_without_latin(data, device)
    return _load_emnist(data, split, device)


def _load_omniglot_without_latin(data: Path | None, device: torch.device) -> ClassTasks:
    """Load every Omniglot character upright, but for the Latin ones, which EMNIST has too."""
    all_names = [name for split in SPLITS for name in omniglot.list_characters(split)]
    names = [name for name in all_names if not name.startswith("Latin/")]
    inputs = omniglot.read_drawings(data, names).flatten(0, 1).to(device)
    counts = torch.full([len(names)], omniglot.DRAWINGS_PER_CHARACTER)
    return ClassTasks._in_order("train", names, counts, inputs, ANY_PEN)


def _load_emnist(data: Path | None, split: str, device: torch.device) -> ClassTasks:
    """Load EMNIST's even classes for validation, or its odd ones for testing, white on black."""
    source = find_source(data, USUAL_PATHS, _holds_emnist, LAYOUT)
    first = 1 if split == "test" else 0
    names = [str(number) for number in range(first, CLASSES, 2)]
    if source.images_by_folder():
        inputs, counts = _read_image_folders(source, names)
    else:
        inputs, counts = _read_idx_files(source, names)
    if 0 in counts:
        absent = names[counts.index(0)]
        raise InputError(f"{source.path} has no images of class {absent}; expected {LAYOUT}")
    is_on_white = inputs.median() > 127  # most pixels are paper, and copies come in either color
    if is_on_white:
        inputs = 255 - inputs
    return ClassTasks._in_order(split, names, torch.tensor(counts), inputs.to(device), ANY_PEN)


def _holds_emnist(folder: Path) -> bool:
    """Tell whether a folder has EMNIST's numbered class folders, or NIST's file of images.

    Other sets number their folders too, but not as far as EMNIST does, or further.
    """
    numbers = [str(number) for number in range(CLASSES)]
    if any((folder / number).is_dir() for number in numbers[-2:]):
        return set(subfolders(folder)) <= set(numbers)
    return (folder / IMAGES_FILE).is_file()


def _read_image_folders(source: FileSource, names: list[str]) -> tuple[Tensor, list[int]]:
    """Decode these classes' images, class after class, and return them with each class's count."""
    by_class = source.images_by_folder()
    classes = [by_class.get(name, []) for name in names]
    pixels = decode_images([image for images in classes for image in images], 1, omniglot.SIDE)
    return pixels, [len(images) for images in classes]


def _read_idx_files(source: FileSource, names: list[str]) -> tuple[Tensor, list[int]]:
    """Read the first images of these classes from NIST's own files, with each class's count."""
    labels = _read_idx(source, LABELS_FILE, ())
    images = _read_idx(source, IMAGES_FILE, (omniglot.SIDE, omniglot.SIDE))
    if len(images) != len(labels):
        raise InputError(f"{source.path} has {len(images)} images but {len(labels)} labels")
    class_rows = [np.flatnonzero(labels == int(name))[:EXAMPLES_PER_CLASS] for name in names]
    stored = torch.from_numpy(images[np.concatenate(class_rows)])
    upright = stored.mT  # the file has each image column by column
    return upright[:, None].contiguous(), [len(rows) for rows in class_rows]


def _read_idx(source: FileSource, file: str, item_shape: tuple[int, ...]) -> np.ndarray:
    """Read a file in MNIST's IDX format as bytes, ``[N, *item_shape]``."""
    name = next((name for name in source.names() if name.rpartition("/")[2] == file), None)
    if name is None:
        raise InputError(f"{source.path} has no images and no {file}; expected {LAYOUT}")
    content = source.read(name, "file")
    dimensions = 1 + len(item_shape)
    header = struct.Struct(f">{1 + dimensions}I")  # the magic number, and each dimension's size
    count, leftover = divmod(max(len(content) - header.size, 0), math.prod(item_shape))
    expected = header.pack(IDX_BYTES_MAGIC + dimensions, count, *item_shape)
    if leftover or not content.startswith(expected):
        raise InputError(f"{name} in {source.path} is not a whole IDX file; download it again")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(count, *item_shape)

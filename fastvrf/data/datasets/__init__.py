"""The data sets, by name or by path."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fastvrf.data.datasets import (
    cifar_fs,
    cub,
    embeddings,
    folders,
    groups,
    mini_imagenet,
    mini_imagenet_cub,
    omniglot,
    omniglot_emnist,
    periodic,
    qmul,
    sine,
)
from fastvrf.data.datasets.photos import load_photo_tasks
from fastvrf.data.datasets.split_folders import CIFAR_SIDE
from fastvrf.data.episodes import SPLITS, Tasks
from fastvrf.data.io import arrays
from fastvrf.data.io.archives import ImagesByClass
from fastvrf.data.io.levels import UNMEASURED, Levels
from fastvrf.errors import InputError, named

IMAGE_SIZES = range(16, 513)  # the sides at which photographs can be loaded
DEFAULT_IMAGE_SIZE = 84
DECIMAL_MARKS = {"point": ".", "comma": ","}


class DatasetInfo(NamedTuple):
    """What is known of a data set before it is loaded, and how to load it.

    Attributes:
        load: gives the tasks of one split, from the data folder, the split and a device.
        input_shape: the shape of one input.
        has_classes: false for regression.
        resized: gives the same photographs with another side; None for other inputs.
        outputs: the number of regression targets.
        require_precision: refuses a user's file whose numbers float32 cannot hold.
    """

    load: Callable[[Path | None, str, torch.device], Tasks]
    input_shape: tuple[int, ...]
    has_classes: bool
    resized: "Callable[[int], DatasetInfo] | None" = None
    outputs: int = 1
    require_precision: Callable[[], None] = lambda: None


def _photo_dataset(
    list_classes: Callable[[Path | None, str], ImagesByClass], side: int = DEFAULT_IMAGE_SIZE
) -> DatasetInfo:
    """Describe a data set of photographs, given the function that lists a split's image files."""

    def load(data: Path | None, split: str, device: torch.device) -> Tasks:
        return load_photo_tasks(split, list_classes(data, split), side, device)

    resized = partial(_photo_dataset, list_classes)
    return DatasetInfo(load, (3, side, side), has_classes=True, resized=resized)


_CHARACTER_SHAPE = (1, omniglot.SIDE, omniglot.SIDE)
DATASETS = {
    "cifar-fs": _photo_dataset(cifar_fs.list_classes, side=CIFAR_SIDE),
    "cub": _photo_dataset(cub.list_classes),
    "mini-imagenet": _photo_dataset(mini_imagenet.list_classes),
    "mini-imagenet-cub": _photo_dataset(mini_imagenet_cub.list_classes),
    "omniglot": DatasetInfo(omniglot.load, _CHARACTER_SHAPE, has_classes=True),
    "omniglot-emnist": DatasetInfo(omniglot_emnist.load, _CHARACTER_SHAPE, has_classes=True),
    "periodic": DatasetInfo(periodic.load, (1,), has_classes=False),
    "periodic-out-of-range": DatasetInfo(periodic.load_out_of_range, (1,), has_classes=False),
    "qmul": DatasetInfo(qmul.load, (1, qmul.SIDE, qmul.SIDE), has_classes=False),
    "sine": DatasetInfo(sine.load, (1,), has_classes=False),
}


class Origin(NamedTuple):
    """Which data set, and how it is read: all that a run stores to find it again.

    Attributes:
        dataset: a benchmark's name, or the absolute path of a user's files.
        data: the folder of benchmarks.
        image_size: the side to resize photographs to, if not the data set's own.
        levels: black and white, for images of more than 8 bits.
        columns: the fields of a ``groups.TaskColumns``, for a file of regression tasks.
    """

    dataset: str
    data: str | None = None
    image_size: int | None = None
    levels: Levels = UNMEASURED
    columns: dict[str, Any] | None = None

    def find(self) -> DatasetInfo:
        """Look the data set up, without loading it."""
        return find_dataset(self.dataset, self.image_size, self.levels, self.columns)


def load_dataset(
    name: str | os.PathLike[str],
    split: str = "train",
    *,
    data: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    group: str | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    device: str | torch.device = "cpu",
) -> Tasks:
    """Load one split of a benchmark or of your own files, for ``train`` and ``evaluate``.

    Args:
        name: a benchmark, such as ``"omniglot"`` or ``"sine"``; a folder with a subfolder of images
            for each class; a file of embeddings; or a table or ``.npz`` of regression tasks.
        split: ``"train"``, ``"val"`` or ``"test"``. They share no class or group, except that
            QMUL by default validates on its training subjects.
        data: the folder of the benchmark's files, or its parent; by default ``$FASTVRF_DATA``.
        image_size: the side to resize photographs to.
        group: the column or array that groups rows into regression tasks.
        label: the column or array of regression targets.
        ignore: a table's columns that are not features.
        decimal: a table's decimal mark, ``"point"`` or ``"comma"``, where it is ambiguous.
        device: where the inputs are kept.

    Example:
        >>> from fastvrf.data import TaskShape
        >>> load_dataset("sine", "test").sample(TaskShape(1, 5, 10), 0, range(2)).query_x.shape
        torch.Size([2, 10, 1])
    """
    if split not in SPLITS:
        raise InputError(f"{named('split')} is {split!r}; it must be one of {', '.join(SPLITS)}")
    data = data or os.environ.get("FASTVRF_DATA")
    origin = resolve_origin(os.fspath(name), group, label, ignore, decimal)
    origin = origin._replace(data=os.path.abspath(data) if data else None, image_size=image_size)
    tasks = origin.find().load(Path(data) if data else None, split, torch.device(device))
    vars(tasks)["origin"] = origin  # for the recipe and the run folder; some tasks are frozen
    return tasks


def resolve_origin(
    name: str,
    group: str | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
) -> Origin:
    """Look at a data set's files once, and record how to read them from then on.

    That settles a table's columns, and the range of images of more than 8 bits. The arguments are
    those of ``load_dataset``.
    """
    columns = find_columns(name, group, label, ignore, decimal)
    if name in DATASETS:
        return Origin(name)
    find_dataset(name, columns=columns).require_precision()  # or names what is wrong with the path
    path = Path(name).absolute()
    levels = folders.measure_folder_levels(path) if path.is_dir() else UNMEASURED
    return Origin(str(path), levels=levels, columns=columns)


def find_columns(
    name: str,
    group: str | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
) -> dict[str, Any] | None:
    """Choose the columns of a file of regression tasks; None for other data."""
    if decimal not in (None, *DECIMAL_MARKS):
        raise InputError(f"{named('decimal')} is {decimal!r}; it must be point or comma")
    mark = DECIMAL_MARKS[decimal] if decimal else None
    if isinstance(ignore, str):
        ignore = [ignore]
    chosen = groups.choose_columns(Path(name), group, label, ignore, mark)
    return chosen._asdict() if chosen else None


def find_dataset(
    name: str,
    image_size: int | None = None,
    levels: Levels = UNMEASURED,
    columns: dict[str, Any] | None = None,
) -> DatasetInfo:
    """Look up the benchmark of this name, or else the user's files at this path.

    The other arguments are as in ``Origin``.
    """
    dataset = DATASETS.get(name) or _dataset_at_path(name, levels, columns)
    if image_size is None or dataset.input_shape[1:] == (image_size, image_size):
        return dataset
    given = f"{named('image_size')} is {image_size}"
    if dataset.resized is None:
        raise InputError(
            f"{given}, but only photographs can be resized; the inputs of {name} are always "
            f"{list(dataset.input_shape)}"
        )
    if image_size not in IMAGE_SIZES:
        raise InputError(f"{given}; it must be from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]}")
    return dataset.resized(image_size)


def _dataset_at_path(name: str, levels: Levels, columns: dict[str, Any] | None) -> DatasetInfo:
    """Describe a user's folder of photographs, file of regression tasks or file of embeddings."""
    path = Path(name)
    if name and path.is_dir():
        return _photo_dataset(partial(folders.list_classes, path, levels))
    if columns is not None:
        chosen = groups.TaskColumns(**columns)
        width, outputs = groups.count_features_and_targets(path, chosen)
        return DatasetInfo(
            partial(groups.load, path, chosen),
            (width,),
            has_classes=False,
            outputs=outputs,
            require_precision=partial(groups.require_precision, path, chosen),
        )
    if path.suffix.lower() in arrays.SUFFIXES:
        return DatasetInfo(
            partial(embeddings.load, path),
            embeddings.read_input_shape(path),
            has_classes=True,
            require_precision=partial(embeddings.require_precision, path),
        )
    raise InputError(
        f"the data set is {name!r}; it must be one of {', '.join(DATASETS)}, an .npz or "
        ".safetensors file of embeddings, a .csv table of regression tasks, or a folder with one "
        "subfolder of images for each class"
    )

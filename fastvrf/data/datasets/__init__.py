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
from fastvrf.data.datasets.photos import photo_tasks
from fastvrf.data.episodes import SPLITS, Tasks
from fastvrf.data.io import arrays
from fastvrf.data.io.archives import Picture
from fastvrf.data.io.levels import Levels
from fastvrf.errors import InputError, named

SIDES = range(16, 513)  # at which photographs can be loaded


class Dataset(NamedTuple):
    load: Callable[[Path | None, str, torch.device], Tasks]  # from a folder of data, one split
    input_shape: tuple[int, ...]
    has_classes: bool
    resized: "Callable[[int], Dataset] | None" = None  # the same photographs with another side
    outputs: int = 1  # regression targets
    require_precision: Callable[[], None] = lambda: None  # that float32 can hold a user's file


def _photos(classes: Callable[[Path | None, str], dict[str, list[Picture]]], side: int) -> Dataset:
    def load(data: Path | None, split: str, device: torch.device) -> Tasks:
        return photo_tasks(split, classes(data, split), side, device)

    return Dataset(load, (3, side, side), has_classes=True, resized=partial(_photos, classes))


_CHARACTER = (1, omniglot.SIDE, omniglot.SIDE)
DATASETS = {
    "cifar-fs": _photos(cifar_fs.classes, 32),
    "cub": _photos(cub.classes, 84),
    "mini-imagenet": _photos(mini_imagenet.classes, 84),
    "mini-imagenet-cub": _photos(mini_imagenet_cub.classes, 84),
    "omniglot": Dataset(omniglot.load, _CHARACTER, has_classes=True),
    "omniglot-emnist": Dataset(omniglot_emnist.load, _CHARACTER, has_classes=True),
    "periodic": Dataset(periodic.load, (1,), has_classes=False),
    "periodic-out-of-range": Dataset(periodic.load_out_of_range, (1,), has_classes=False),
    "qmul": Dataset(qmul.load, (1, qmul.SIDE, qmul.SIDE), has_classes=False),
    "sine": Dataset(sine.load, (1,), has_classes=False),
}


class Origin(NamedTuple):
    """Which data set, and how it is read: all that a run stores to find it again."""

    dataset: str  # a name, or an absolute path
    data: str | None = None
    image_size: int | None = None
    levels: Levels = None
    columns: dict[str, Any] | None = None  # a ``groups.Columns``

    def find(self) -> Dataset:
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
    """One split of a benchmark or of your own files, for ``train`` and ``evaluate``.

    Args:
        name: a benchmark, such as ``"omniglot"`` or ``"sine"``; a folder with a subfolder of images
            for each class; a file of embeddings; or a table or ``.npz`` of regression tasks.
        split: ``"train"``, ``"val"`` or ``"test"``. They share no class or group, but that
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
    origin = locate(os.fspath(name), group, label, ignore, decimal)
    origin = origin._replace(data=os.path.abspath(data) if data else None, image_size=image_size)
    tasks = origin.find().load(Path(data) if data else None, split, torch.device(device))
    vars(tasks)["origin"] = origin  # for the recipe and the run folder; some tasks are frozen
    return tasks


def locate(
    name: str,
    group: str | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
) -> Origin:
    """Settle what depends on a user's files: the columns to use, and the range of deep images."""
    columns = find_columns(name, group, label, ignore, decimal)
    if name in DATASETS:
        return Origin(name, levels={})
    find_dataset(name, columns=columns).require_precision()  # or names what is wrong with the path
    path = Path(name).absolute()
    levels = folders.folder_levels(path) if path.is_dir() else {}
    return Origin(str(path), levels=levels, columns=columns)


def find_columns(
    name: str,
    group: str | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
) -> dict[str, Any] | None:
    """The columns to use, from a file's header; None unless it holds regression tasks."""
    if decimal not in (None, "point", "comma"):
        raise InputError(f"{named('decimal')} is {decimal!r}; it must be point or comma")
    mark = {"point": ".", "comma": ","}.get(decimal or "")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    chosen = groups.choose_columns(Path(name), group, label, ignore, mark)
    return chosen._asdict() if chosen else None


def find_dataset(
    name: str,
    image_size: int | None = None,
    levels: Levels = None,
    columns: dict[str, Any] | None = None,
) -> Dataset:
    """The data set of this name, or else the user's files at this path."""
    dataset = DATASETS.get(name) or _at_path(name, levels, columns)
    if image_size is None or dataset.input_shape[1:] == (image_size, image_size):
        return dataset
    size = f"{named('image_size')} is {image_size}"
    if dataset.resized is None:
        raise InputError(
            f"{size}, but only photographs can be resized; the inputs of {name} are always "
            f"{list(dataset.input_shape)}"
        )
    if image_size not in SIDES:
        raise InputError(f"{size}; it must be from {SIDES[0]} to {SIDES[-1]}")
    return dataset.resized(image_size)


def _at_path(name: str, levels: Levels, columns: dict[str, Any] | None) -> Dataset:
    path = Path(name)
    if name and path.is_dir():
        return _photos(partial(folders.classes, path, levels), 84)
    if columns is not None:
        chosen = groups.Columns(**columns)
        width, outputs = groups.sizes(path, chosen)
        return Dataset(
            partial(groups.load, path, chosen),
            (width,),
            has_classes=False,
            outputs=outputs,
            require_precision=partial(groups.require_precision, path, chosen),
        )
    if path.suffix.lower() in arrays.SUFFIXES:
        return Dataset(
            partial(embeddings.load, path),
            embeddings.input_shape(path),
            has_classes=True,
            require_precision=partial(embeddings.require_precision, path),
        )
    raise InputError(
        f"the data set is {name!r}; it must be one of {', '.join(DATASETS)}, an .npz or "
        ".safetensors file of embeddings, a .csv table of regression tasks, or a folder with one "
        "subfolder of images for each class"
    )

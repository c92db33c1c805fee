"""A user's photographs, with a subfolder for each class, perhaps inside train/, val/ and test/."""

from pathlib import Path

from fastvrf.data.episodes import SPLITS
from fastvrf.data.io.archives import FileSource, ImageFile, ImagesByClass
from fastvrf.data.io.images import class_folders, list_images, measure_levels, subfolders
from fastvrf.data.io.levels import Levels
from fastvrf.data.splits import require_disjoint, split_classes
from fastvrf.errors import InputError

SPLIT_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def list_classes(folder: Path, levels: Levels, data: Path | None, split: str) -> ImagesByClass:
    """List the images of each class in one split: the user's own, or else one made by class.

    Args:
        folder: the user's photographs.
        levels: black and white, for images of more than 8 bits.
        data: not used; benchmarks are looked for there.
        split: ``"train"``, ``"val"`` or ``"test"``.
    """
    if splits := find_split_folders(folder):
        if split not in splits:
            raise InputError(f"{folder} has {'/ and '.join(splits)}/, but no {split}/ beside them")
        names = {name: subfolders(path) for name, path in splits.items()}
        require_disjoint(names, folder, "name one folder of classes, and it is split by class")
        classes = class_folders(splits[split])
    else:
        all_classes = class_folders(folder)
        classes = {name: all_classes[name] for name in split_classes(all_classes, split, folder)}
    source = FileSource(folder, levels)
    return {
        name: [ImageFile(source, path.relative_to(folder).as_posix()) for path in paths]
        for name, paths in classes.items()
    }


def measure_folder_levels(folder: Path) -> Levels:
    """Measure the range of images of more than 8 bits in every split, so that all scale alike."""
    parts = find_split_folders(folder).values() or [folder]
    return measure_levels(path for part in parts for path in list_images(part))


def standard_split_name(folder_name: str) -> str:
    """Return the split that a folder's name stands for, such as ``val`` for ``Validation``."""
    name = folder_name.lower()
    return SPLIT_SYNONYMS.get(name, name)


def find_split_folders(folder: Path) -> dict[str, Path]:
    """Map each split to its subfolder, or return nothing if the folder is not split.

    That takes at least two, each with subfolders. One alone may be a class, such as of trains.
    """
    by_name = {standard_split_name(name): folder / name for name in subfolders(folder)}
    splits = {split: by_name[split] for split in SPLITS if split in by_name}
    is_split = len(splits) > 1 and all(subfolders(path) for path in splits.values())
    return splits if is_split else {}

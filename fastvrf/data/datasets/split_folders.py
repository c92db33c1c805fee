"""A copy of miniImageNet or CIFAR-FS that is laid out as ``{train,val,test}/<class>/*``."""

import re
from pathlib import Path

from fastvrf.data.datasets.folders import find_split_folders, standard_split_name
from fastvrf.data.episodes import SPLITS
from fastvrf.data.io.archives import FileSource, ImageFile, ImagesByClass
from fastvrf.data.io.images import subfolders
from fastvrf.data.splits import require_disjoint
from fastvrf.errors import InputError

CLASS_COUNTS = {"train": 64, "val": 16, "test": 20}  # in both data sets
WORDNET_ID = r"n\d{8}"  # which names each class of miniImageNet
CIFAR_SIDE = 32


def classes_in_split_folders(
    source: FileSource, dataset: str, split: str, layout: str
) -> ImagesByClass:
    """List the images of each class in one split, after checking that the copy is whole.

    Args:
        source: the copy's files.
        dataset: ``"miniImageNet"`` or ``"CIFAR-FS"``.
        split: ``"train"``, ``"val"`` or ``"test"``.
        layout: the layouts that would work, for messages.
    """
    splits: dict[str, ImagesByClass] = {name: {} for name in SPLITS}
    for folder, images in sorted(source.images_by_folder(depth=2).items()):
        split_folder, _, class_name = folder.rpartition("/")
        name = standard_split_name(split_folder)
        if name in splits:
            splits[name][class_name] = images
    _require_one_copy_of(dataset, splits, source.path, layout)
    for name, count in CLASS_COUNTS.items():
        if len(splits[name]) != count:
            raise InputError(
                f"{source.path} has images of {len(splits[name])} classes in {name}/, but "
                f"{dataset} has {count}; to use them as they are, give their folder as the data set"
            )
    require_disjoint(splits, source.path, f"this is not the split of {dataset}")
    return splits[split]


def has_split_folders_of(folder: Path, dataset: str) -> bool:
    """Tell whether a folder looks like a copy of this data set, perhaps with classes missing.

    FC100 and tieredImageNet look alike, but have more classes in some split.
    """
    if not (folder / "train").is_dir():
        return False
    splits = find_split_folders(folder)
    if not splits or any(len(subfolders(splits[name])) > CLASS_COUNTS[name] for name in splits):
        return False
    class_name = subfolders(folder / "train")[0]
    images = FileSource(folder / "train" / class_name).images_by_folder(depth=0).get("")
    return images is not None and _guess_dataset(class_name, images[0]) == dataset


def _require_one_copy_of(
    dataset: str, splits: dict[str, ImagesByClass], path: Path, layout: str
) -> None:
    """Refuse class folders that are absent, belong to several copies, or hold other images."""
    classes = [images for split in splits.values() for images in split.values()]
    if not classes:
        raise InputError(f"{path} has neither lists nor class folders; expected {layout}")
    # An image's name ends in split/class/file, and what comes before is the root of its copy.
    roots = sorted({tuple(image.name.split("/")[:-3]) for images in classes for image in images})
    if len(roots) > 1:
        first, second = (path.joinpath(*root) for root in roots[:2])
        raise InputError(f"both {first} and {second} hold class folders; keep one copy")
    example = classes[0][0]
    actual = _guess_dataset(example.name.split("/")[-2], example)
    if actual != dataset:
        raise InputError(
            f"{path} holds {actual or 'other images'}, not {dataset}; expected {layout}"
        )


def _guess_dataset(class_name: str, example: ImageFile) -> str | None:
    """Recognize miniImageNet by a class's name, or CIFAR-FS by an image's size; else None."""
    if re.fullmatch(WORDNET_ID, class_name):
        return "miniImageNet"
    size = example.open(2 * CIFAR_SIDE).size  # so that no larger JPEG is decoded down to that size
    return "CIFAR-FS" if size == (CIFAR_SIDE, CIFAR_SIDE) else None

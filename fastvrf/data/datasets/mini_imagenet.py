"""miniImageNet (Vinyals et al., 2016), in the lists of Ravi and Larochelle (2017)."""

import csv
import re
from collections import defaultdict
from pathlib import Path

from fastvrf.data.datasets.split_folders import (
    CLASS_COUNTS,
    WORDNET_ID,
    classes_in_split_folders,
    has_split_folders_of,
)
from fastvrf.data.episodes import SPLITS
from fastvrf.data.io.archives import FileSource, ImageFile, ImagesByClass
from fastvrf.data.io.search import find_source
from fastvrf.errors import InputError

LAYOUT = (
    "mini-imagenet.zip or the folder mini-imagenet/, holding train.csv, val.csv and test.csv "
    "(filename,label) beside images/*.jpg or images.zip, or a folder of "
    "{train,val,test}/<WordNet id, such as n01532829>/*.jpg"
)
USUAL_PATHS = [
    "mini-imagenet/mini-imagenet",
    "mini_imagenet/mini-imagenet",
    "mini-imagenet",
    "mini_imagenet",
]


def list_classes(data: Path | None, split: str) -> ImagesByClass:
    """Find miniImageNet under the data folder, and list the images of each class in one split."""
    source = find_source(data, USUAL_PATHS, _holds_mini_imagenet, LAYOUT)
    file_names = source.names_by_file_name()
    has_lists = any(f"{name}.csv" in file_names for name in SPLITS)
    if not has_lists:
        return classes_in_split_folders(source, "miniImageNet", split, LAYOUT)
    packed = source.path / "images.zip"
    images = FileSource(packed) if packed.is_file() else source
    image_names = images.names_by_file_name()
    classes = defaultdict(list)
    for label, file in sorted(_read_list(source, f"{split}.csv")):
        if file not in image_names:
            raise InputError(
                f"{split}.csv lists {file}, which is not in {images.path}; expected {LAYOUT}"
            )
        classes[label].append(ImageFile(images, image_names[file]))
    return dict(classes)


def _holds_mini_imagenet(folder: Path) -> bool:
    """Tell whether a folder has miniImageNet's lists and images, or a folder for each split.

    Other sets come with lists of this form too, but without WordNet's labels.
    """
    if (folder / "train.csv").is_file() and any(folder.glob("images*")):
        labels = {label for label, _ in _read_list(FileSource(folder), "train.csv")}
        are_wordnet_ids = all(re.fullmatch(WORDNET_ID, label) for label in labels)
        return are_wordnet_ids and 0 < len(labels) <= CLASS_COUNTS["train"]
    return has_split_folders_of(folder, "miniImageNet")


def _read_list(source: FileSource, name: str) -> set[tuple[str, str]]:
    """Read the pairs of a label and an image's file name from one split's CSV file."""
    rows = csv.DictReader(source.read_lines(name), restval="")
    if not {"filename", "label"} <= set(rows.fieldnames or []):
        raise InputError(f"{name} in {source.path} must begin with the line filename,label")
    return {(row["label"], row["filename"]) for row in rows if row["filename"]}

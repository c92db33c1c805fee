"""CUB-200-2011 (Wah et al., 2011), split by class as by Chen et al. (2019)."""

from pathlib import Path

from fastvrf.data.io.archives import ImagesByClass
from fastvrf.data.io.search import find_source
from fastvrf.errors import InputError

LAYOUT = "CUB_200_2011.tgz, or CUB_200_2011/images/<001.Class_name>/*.jpg as it unpacks"
USUAL_PATHS = ["cub/CUB_200_2011", "CUB_200_2011", "cub"]
SPLIT_SLICES = {"train": slice(0, None, 2), "val": slice(1, None, 4), "test": slice(3, None, 4)}


def list_classes(data: Path | None, split: str) -> ImagesByClass:
    """Find CUB under the data folder, and list the images of each class in one split."""
    source = find_source(data, USUAL_PATHS, _holds_cub, LAYOUT)
    images = source.images_under("images")
    names = sorted(images)
    for number, name in enumerate(names or [""], 1):  # with none at all, the first is missing
        if not name.startswith(f"{number:03}."):  # a gap would move every later class's split
            raise InputError(f"{source.path} has no images of class {number:03}; expected {LAYOUT}")
    return {name: images[name] for name in names[SPLIT_SLICES[split]]}


def _holds_cub(folder: Path) -> bool:
    """Tell whether a folder has CUB's first bird. Other sets number their classes the same way."""
    return any(folder.glob("images/001.*/Black_Footed_Albatross_*"))

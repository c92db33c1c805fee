"""CIFAR-FS: CIFAR-100 (Krizhevsky, 2009), split by class by Bertinetto et al. (2019)."""

from pathlib import Path

from fastvrf.data.datasets.split_folders import classes_in_split_folders, has_split_folders_of
from fastvrf.data.io.archives import ImagesByClass
from fastvrf.data.io.search import find_source
from fastvrf.errors import InputError

LAYOUT = (
    "cifar_fs/cifar100.zip or the folder cifar_fs/cifar100/, holding data/<class>/*.png and "
    "splits/bertinetto/{train,val,test}.txt, or a folder of {train,val,test}/<class>/*.png"
)
USUAL_PATHS = ["cifar_fs/cifar100", "cifar-fs/cifar100", "cifar100"]


def list_classes(data: Path | None, split: str) -> ImagesByClass:
    """Find CIFAR-FS under the data folder, and list the images of each class in one split."""
    source = find_source(data, USUAL_PATHS, _holds_cifar_fs, LAYOUT)
    has_lists = any("/splits/bertinetto/" in f"/{name}" for name in source.names())
    if not has_lists:
        return classes_in_split_folders(source, "CIFAR-FS", split, LAYOUT)
    names = sorted(source.read_lines(f"splits/bertinetto/{split}.txt"))
    images = source.images_by_folder()
    for name in names:
        if name not in images:
            raise InputError(f"{source.path} has no images of class {name}; expected {LAYOUT}")
    return {name: images[name] for name in names}


def _holds_cifar_fs(folder: Path) -> bool:
    """Tell whether a folder has CIFAR-FS's lists, or its images in a folder for each split."""
    return (folder / "splits/bertinetto").is_dir() or has_split_folders_of(folder, "CIFAR-FS")

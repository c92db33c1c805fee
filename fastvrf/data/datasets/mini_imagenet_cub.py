"""Across domains: train on all of miniImageNet, then validate and test on CUB's own splits."""

from pathlib import Path

from fastvrf.data.datasets import cub, mini_imagenet
from fastvrf.data.episodes import SPLITS
from fastvrf.data.io.archives import ImagesByClass


def list_classes(data: Path | None, split: str) -> ImagesByClass:
    """List the images of each class: all of miniImageNet's for training, and otherwise CUB's."""
    if split != "train":
        return cub.list_classes(data, split)
    classes: ImagesByClass = {}
    for part in SPLITS:
        classes |= mini_imagenet.list_classes(data, part)
    return classes

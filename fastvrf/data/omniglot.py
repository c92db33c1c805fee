"""Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015), with each quarter turn a class of its own."""

from pathlib import Path

import torch
from torch import Tensor

from fastvrf.data.augment import HANDWRITING
from fastvrf.data.classes import ClassTasks
from fastvrf.data.errors import InputError
from fastvrf.data.files import cache_folder, download
from fastvrf.data.omniglot_split import VINYALS
from fastvrf.data.pixels import decoded
from fastvrf.data.sources import Source

URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/"
CHECKSUMS = {
    "images_background": "md5:68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation": "md5:6b91aef0f799c5bb55b94e3f2daec811",
}
SIDE = 28
DRAWINGS = 20


def load(data: Path | None, split: str, device: torch.device) -> ClassTasks:
    upright = drawings(data, characters(split)).to(device)
    turned = torch.stack([upright.rot90(turns, (-2, -1)) for turns in range(4)], 1)
    names = [f"{name}/rot{90 * turns:03}" for name in characters(split) for turns in range(4)]
    counts = torch.full([len(names)], DRAWINGS)
    return ClassTasks(split, names, counts, turned.reshape(-1, 1, SIDE, SIDE), HANDWRITING)


def characters(split: str) -> list[str]:
    return [
        f"{alphabet}/character{number:02}"
        for alphabet, (first, last) in VINYALS[split].items()
        for number in range(first, last + 1)
    ]


def drawings(data: Path | None, names: list[str]) -> Tensor:
    """Bytes, white on black, ``[characters, 20, 1, 28, 28]``."""
    if data is not None and not data.is_dir():
        raise InputError(
            f"--data {data} is not a folder; expected one that holds omniglot/ with "
            f"{' and '.join(f'{name}.zip' for name in CHECKSUMS)}, or an empty one to download to"
        )
    first, second = (_source((data or cache_folder()) / "omniglot", name) for name in CHECKSUMS)
    found = first.folders(2) | second.folders(2)
    for name in names:
        if len(found.get(name, [])) != DRAWINGS:
            raise InputError(
                f"expected {DRAWINGS} drawings as {name}/*.png in {first.path} or "
                f"{second.path}, but found {len(found.get(name, []))}"
            )
    pixels = decoded([picture for name in names for picture in found[name]], 1, SIDE)
    return 255 - pixels.unflatten(0, (len(names), DRAWINGS))


def _source(folder: Path, name: str) -> Source:
    """The zip file, or else its unpacked folder, or else the zip file newly downloaded."""
    archive = folder / f"{name}.zip"
    if not archive.is_file():
        if (folder / name).is_dir():
            return Source(folder / name)
        download(URL + archive.name, CHECKSUMS[name], archive)
    return Source(archive)

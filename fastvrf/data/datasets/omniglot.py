"""Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015), with each quarter turn a class of its own."""

from pathlib import Path

import torch
from torch import Tensor

from fastvrf._files import cache_folder
from fastvrf.data.augment import HANDWRITING
from fastvrf.data.classes import ClassTasks
from fastvrf.data.datasets.photos import decode_images
from fastvrf.data.io.archives import FileSource
from fastvrf.data.io.files import download
from fastvrf.errors import InputError, named

# The split of Vinyals et al. (2016): each alphabet's first and last character. Condensed from the
# class lists of Snell et al. (2017), jakesnell/prototypical-networks, MIT license.
VINYALS: dict[str, dict[str, tuple[int, int]]] = {
    "train": {
        "Alphabet_of_the_Magi": (1, 20),
        "Angelic": (1, 20),
        "Anglo-Saxon_Futhorc": (1, 29),
        "Arcadian": (1, 26),
        "Asomtavruli_(Georgian)": (1, 40),
        "Atemayar_Qelisayer": (1, 26),
        "Atlantean": (1, 26),
        "Aurek-Besh": (1, 26),
        "Avesta": (1, 26),
        "Balinese": (1, 24),
        "Blackfoot_(Canadian_Aboriginal_Syllabics)": (1, 14),
        "Braille": (1, 26),
        "Burmese_(Myanmar)": (1, 34),
        "Cyrillic": (1, 33),
        "Futurama": (1, 26),
        "Ge_ez": (1, 26),
        "Glagolitic": (1, 45),
        "Grantha": (1, 43),
        "Greek": (1, 24),
        "Gujarati": (1, 48),
        "Gurmukhi": (1, 41),
        "Inuktitut_(Canadian_Aboriginal_Syllabics)": (1, 16),
        "Japanese_(hiragana)": (1, 52),
        "Japanese_(katakana)": (1, 47),
        "Korean": (1, 40),
        "Latin": (1, 26),
        "Malay_(Jawi_-_Arabic)": (1, 40),
        "N_Ko": (1, 33),
        "Ojibwe_(Canadian_Aboriginal_Syllabics)": (1, 14),
        "Sanskrit": (1, 42),
        "Syriac_(Estrangelo)": (1, 23),
        "Tagalog": (1, 17),
        "Tifinagh": (1, 55),
    },
    "val": {
        "Armenian": (1, 41),
        "Bengali": (1, 46),
        "Early_Aramaic": (1, 22),
        "Hebrew": (1, 22),
        "Mkhedruli_(Georgian)": (1, 41),
    },
    "test": {
        "Gurmukhi": (42, 45),
        "Kannada": (1, 41),
        "Keble": (1, 26),
        "Malayalam": (1, 47),
        "Manipuri": (1, 40),
        "Mongolian": (1, 30),
        "Old_Church_Slavonic_(Cyrillic)": (1, 45),
        "Oriya": (1, 46),
        "Sylheti": (1, 28),
        "Syriac_(Serto)": (1, 23),
        "Tengwar": (1, 25),
        "Tibetan": (1, 42),
        "ULOG": (1, 26),
    },
}


URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/"
CHECKSUMS = {
    "images_background": "md5:68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation": "md5:6b91aef0f799c5bb55b94e3f2daec811",
}
SIDE = 28
DRAWINGS_PER_CHARACTER = 20
QUARTER_TURNS = range(4)


def load(data: Path | None, split: str, device: torch.device) -> ClassTasks:
    """Load one split of Omniglot, which is downloaded if it is absent."""
    characters = list_characters(split)
    upright = read_drawings(data, characters).to(device)
    turned = torch.stack([upright.rot90(turns, (-2, -1)) for turns in QUARTER_TURNS], 1)
    inputs = turned.reshape(-1, 1, SIDE, SIDE)
    names = [f"{name}/rot{90 * turns:03}" for name in characters for turns in QUARTER_TURNS]
    counts = torch.full([len(names)], DRAWINGS_PER_CHARACTER)
    return ClassTasks._in_order(split, names, counts, inputs, HANDWRITING)


def list_characters(split: str) -> list[str]:
    """List one split's characters by their folders, such as ``Greek/character01``."""
    return [
        f"{alphabet}/character{number:02}"
        for alphabet, (first, last) in VINYALS[split].items()
        for number in range(first, last + 1)
    ]


def read_drawings(data: Path | None, names: list[str]) -> Tensor:
    """Decode these characters' drawings to bytes, white on black: ``[names, 20, 1, 28, 28]``."""
    if data is not None and not data.is_dir():
        raise InputError(
            f"{named('data', str(data))} is not a folder; expected one that holds omniglot/ with "
            f"{' and '.join(f'{name}.zip' for name in CHECKSUMS)}, or an empty one to download to"
        )
    folder = _choose_folder(data)
    background, evaluation = (_open_or_download(folder, part) for part in CHECKSUMS)
    drawings = background.images_by_folder(depth=2) | evaluation.images_by_folder(depth=2)
    for name in names:
        count = len(drawings.get(name, []))
        if count != DRAWINGS_PER_CHARACTER:
            raise InputError(
                f"expected {DRAWINGS_PER_CHARACTER} drawings as {name}/*.png in {background.path} "
                f"or {evaluation.path}, but found {count}"
            )
    pixels = decode_images([drawing for name in names for drawing in drawings[name]], 1, SIDE)
    return 255 - pixels.unflatten(0, (len(names), DRAWINGS_PER_CHARACTER))


def _choose_folder(data: Path | None) -> Path:
    """Choose where Omniglot's two parts belong: the first usual folder that has most of them."""
    if data is None:
        return cache_folder() / "omniglot"

    def count_parts(folder: Path) -> int:
        return sum(
            (folder / part).is_dir() or (folder / f"{part}.zip").is_file() for part in CHECKSUMS
        )

    torchvision_folder = data / "omniglot-py"
    return max([data / "omniglot", torchvision_folder, data], key=count_parts)


def _open_or_download(folder: Path, part: str) -> FileSource:
    """Open one part of Omniglot: its zip, or else its unpacked folder, or else a new download."""
    archive = folder / f"{part}.zip"
    if not archive.is_file():
        if (folder / part).is_dir():
            return FileSource(folder / part)
        download(URL + archive.name, CHECKSUMS[part], archive)
    return FileSource(archive)

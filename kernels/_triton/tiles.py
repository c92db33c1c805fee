"""The tile of each kernel: the defaults, and the tables that ``fastvrf tune`` writes."""

import json
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import triton

from fastvrf._files import cache_folder, write_atomically
from fastvrf._legacy.tile_tables import path_to_read, upgraded_table

FORMAT = 3  # raise it whenever a stored tile could stop suiting its kernel
SIDES = 16, 32, 64, 128, 256


class Card(NamedTuple):
    name: str
    capability: int  # 90 for sm_90
    processors: int


class Tile(NamedTuple):
    """One program's share of a product. Where that gives phases, rows are points, columns bases."""

    rows: int
    columns: int
    depth: int  # terms that the tensor cores sum from zero; twice as many of float16 pairs
    warps: int
    stages: int
    waves: int = 1  # a sum is split until each multiprocessor has this many programs

    def is_sound(self) -> bool:
        """Whether the kernels are written for it. It may still be too large for a card."""
        if not all(type(value) is int and value > 0 for value in self):
            return False
        return all(side in SIDES for side in self[:3]) and self.warps in (1, 2, 4, 8)

    def options(self) -> dict[str, int]:
        """Its part of a kernel's compile-time arguments."""
        return {
            "ROWS": self.rows,
            "COLUMNS": self.columns,
            "DEPTH": self.depth,
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": 255,  # else ptxas spills a few bytes to land on a round number of registers
        }


TileTable = dict[str, Tile]

HOPPER: TileTable = {
    "features/small": Tile(32, 64, 32, 4, 3),
    "features/large": Tile(128, 128, 32, 8, 3),
    "gram/small": Tile(32, 64, 32, 4, 3, waves=2),
    "gram/large": Tile(128, 64, 32, 8, 3),
    "predict/small": Tile(64, 64, 32, 4, 3, waves=2),
    "predict/large": Tile(128, 64, 32, 8, 3),
    "backward/small": Tile(32, 64, 32, 4, 3),
    "backward/large": Tile(64, 128, 32, 8, 3),
    "product/small": Tile(128, 32, 32, 4, 3, waves=2),
    "product/large": Tile(128, 128, 32, 8, 3),
    "pair_product": Tile(128, 128, 32, 8, 3),
    "radial/small": Tile(64, 32, 32, 4, 3),
    "radial/large": Tile(128, 64, 32, 8, 3),
}

# Without Hopper's instructions both operands sit in registers, and some cards have only 99 KB of
# shared memory.
PORTABLE: TileTable = {
    "features/small": Tile(32, 64, 32, 4, 3),
    "features/large": Tile(64, 64, 16, 4, 4),
    "gram/small": Tile(32, 64, 16, 4, 3, waves=2),
    "gram/large": Tile(64, 32, 16, 4, 4, waves=2),
    "predict/small": Tile(64, 32, 16, 4, 4, waves=2),
    "predict/large": Tile(64, 32, 16, 4, 4, waves=2),
    "backward/small": Tile(32, 32, 16, 4, 4, waves=2),
    "backward/large": Tile(32, 64, 16, 4, 4),
    "product/small": Tile(64, 32, 32, 4, 3, waves=2),
    "product/large": Tile(64, 64, 16, 4, 4, waves=2),
    "pair_product": Tile(64, 64, 16, 4, 3, waves=2),
    "radial/small": Tile(32, 32, 16, 4, 3),
    "radial/large": Tile(64, 32, 16, 4, 3),
}

# For products that are not split: in float64, or of a few terms.
PLAIN: TileTable = dict.fromkeys(HOPPER, Tile(64, 64, 16, 8, 2, waves=2))
PLAIN |= dict.fromkeys(["backward/small", "backward/large"], Tile(32, 32, 16, 8, 2))


def defaults(card: Card) -> TileTable:
    return HOPPER if card.capability == 90 else PORTABLE


def table_path(card: Card, precision: str) -> Path:
    """Where this user's table lies. Another Triton allocates differently, so it starts afresh."""
    name = re.sub(r"[^\w.]+", "-", f"{card.name} triton {triton.__version__} {precision}")
    return cache_folder() / "tiles" / f"{name}.json"


def write_table(card: Card, precision: str, table: TileTable) -> Path:
    path = table_path(card, precision)
    path.parent.mkdir(parents=True, exist_ok=True)
    tiles = {name: tile._asdict() for name, tile in table.items()}
    stored = {"format": FORMAT, "tiles": tiles}
    write_atomically(path, f"{json.dumps(stored, indent=2)}\n".encode())
    return path


def read_table(card: Card, precision: str) -> TileTable:
    """The float32 tiles: tuned if there is a sound table, else the defaults."""
    path = table_path(card, precision)
    default_fields = {name: tile._asdict() for name, tile in defaults(card).items()}
    try:
        path = path_to_read(path)
        stored = upgraded_table(json.loads(path.read_text()), default_fields, precision, path)
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']}, not {FORMAT}")
        return {name: _checked(Tile(**stored["tiles"][name])) for name in defaults(card)}
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError, KeyError, TypeError) as error:
        warnings.warn(f"ignoring {path}: {error!r}; run `fastvrf tune` again", stacklevel=2)
    return defaults(card)


def _checked(tile: Tile) -> Tile:
    if not tile.is_sound():
        raise ValueError(f"the kernels cannot use {tile}")
    return tile

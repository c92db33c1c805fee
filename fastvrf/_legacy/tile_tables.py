"""The tables of tiles that ``fastvrf tune`` wrote: format 1 in 0.1.0, and format 2 in 0.2.0."""

import warnings
from pathlib import Path
from typing import Any

from fastvrf._files import usual_cache_folder


def path_to_read(path: Path) -> Path:
    """Return the path if it exists, or else that of 0.1.0, which ignored ``FASTVRF_CACHE``."""
    return path if path.exists() else usual_cache_folder() / "tiles" / path.name


def upgraded_table(
    stored: dict[str, Any], defaults: dict[str, Any], precision: str, path: Path
) -> dict[str, Any]:
    """Return a release's table in format 3, and any other table as it is.

    Args:
        stored: the file's content.
        defaults: the fields of each default tile, for the tiles that are missing or outdated.
        precision: what the table was tuned for.
        path: the file, which a warning names.
    """
    if stored["format"] not in (1, 2):
        return stored
    if stored["format"] == 2 and precision == "full":
        kept = [name for name in defaults if not name.startswith("radial")]  # it has none
    else:
        kept = ["product/small", "product/large"]  # the others could need too much shared memory
        warnings.warn(f"{path} is partly out of date; run `fastvrf tune` again", stacklevel=3)
    return {"format": 3, "tiles": defaults | {name: stored["tiles"][name] for name in kept}}

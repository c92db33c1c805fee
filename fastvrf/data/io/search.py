"""Finds a benchmark's archive or folder under the user's data folder."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastvrf.data.io.archives import TAR_SUFFIXES, FileSource
from fastvrf.data.io.images import is_litter
from fastvrf.errors import InputError, named

ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
LIST_SUFFIXES = (".txt", ".csv")
MAX_DEPTH = 2  # below the data folder


def find_source(
    data: Path | None, usual_paths: Sequence[str], holds_it: Callable[[Path], bool], layout: str
) -> FileSource:
    """Find a data set's archive or folder under ``data``, and open it.

    It is at the first of its usual paths that exists. Otherwise it is the nearest folder with its
    contents. Failing that, it is whatever is named like a usual path, such as ``CIFAR-FS.zip``.

    Args:
        data: the user's data folder, if one is given.
        usual_paths: relative to that, without an archive's suffix.
        holds_it: tells whether a folder's contents are this data set's.
        layout: the layouts that would work, for the message if it is not found.
    """
    if data is None:
        problem = f"no {named('data')} is given"
    else:
        usual_names = {_simplified(part) for path in usual_paths for part in path.split("/")}
        path = (
            _first_existing(data / path for path in usual_paths)
            or _nearest_match(data, partial(_match_by_content, holds_it))
            or _nearest_match(data, partial(_match_by_name, usual_names, data))
        )
        if path:
            return FileSource(path)
        problem = f"it is not in {named('data', str(data))}"
    raise InputError(f"this data set cannot be downloaded, and {problem}; expected {layout}")


def _first_existing(stems: Iterable[Path]) -> Path | None:
    """Return the first zip, folder or tar with one of these paths, but for a folder of lists."""
    for stem in stems:
        for suffix in (".zip", "", *TAR_SUFFIXES):
            path = Path(f"{stem}{suffix}")
            if suffix and path.is_file():
                return path
            if path.is_dir() and any(x.suffix not in LIST_SUFFIXES for x in _children(path)):
                return path
    return None


def _nearest_match(data: Path, match: Callable[[Path], Path | None]) -> Path | None:
    """Search from ``data`` downward, level by level, and return what ``match`` first finds.

    Raises:
        InputError: if it finds two different things on one level.
    """
    paths = [data]
    for depth in range(MAX_DEPTH + 1):
        if depth:
            paths = [child for path in paths for child in _children(path)]
        by_real_path = {os.path.realpath(path): path for path in map(match, paths) if path}
        found = sorted(by_real_path.values())
        if len(found) > 1:
            raise InputError(
                f"both {found[0]} and {found[1]} look like this data set; "
                f"give one of them as {named('data')}"
            )
        if found:
            return found[0]
    return None


def _match_by_content(holds_it: Callable[[Path], bool], path: Path) -> Path | None:
    """Return the path if it is a folder with the data set's contents."""
    with suppress(OSError, InputError):  # an unreadable folder of other files is no reason to stop
        if path.is_dir() and holds_it(path):
            return path
    return None


def _match_by_name(usual_names: set[str], data: Path, path: Path) -> Path | None:
    """Return the archive or folder that a path stands for, if it has one of the usual names."""
    if _simplified(path.absolute().name) not in usual_names or not os.path.exists(path):
        return None
    if path == data:
        return path
    # An archive and its unpacked folder are one copy, so both must give the same path.
    return _first_existing([path.with_name(_without_archive_suffix(path.name))]) or path


def _children(folder: Path) -> list[Path]:
    """List a folder without hidden files and such; nothing if it cannot be listed."""
    with suppress(OSError):
        return [path for path in folder.iterdir() if not is_litter(path.name)]
    return []


def _without_archive_suffix(name: str) -> str:
    """Remove ``.zip``, ``.tgz`` or ``.tar.gz`` from the end of a name."""
    for suffix in ARCHIVE_SUFFIXES:
        if name.endswith(suffix):
            return name.removesuffix(suffix)
    return name


def _simplified(name: str) -> str:
    """Reduce a name for comparison: no archive suffix, capitals, hyphens, underscores or spaces."""
    return re.sub(r"[-_ ]", "", _without_archive_suffix(name).lower())

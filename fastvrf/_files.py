"""The one way in which a file is replaced, and the one folder in which anything is cached."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file that replaces ``path`` at the end, so a crash leaves no half file."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write the file whole or, after a crash, not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def cache_folder() -> Path:
    """``FASTVRF_CACHE``, or else the platform's cache folder."""
    return Path(os.environ.get("FASTVRF_CACHE") or usual_cache_folder())


def usual_cache_folder() -> Path:
    """The platform's cache folder. pooch knows it too, but an offline machine may lack pooch."""
    if sys.platform == "win32":
        return Path(os.environ["LOCALAPPDATA"], "fastvrf", "fastvrf", "Cache")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "fastvrf")

"""Files that are either whole or absent: atomic writes, checked downloads and the cache."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from fastvrf.data.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or a full disk, ``path`` holds its old content or all of the new."""
    _replace(path, lambda partial: partial.write_bytes(content))


def _replace(path: Path, write: Callable[[Path], object]) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        write(partial)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    if folder := os.environ.get("FASTVRF_CACHE"):
        return Path(folder)
    import pooch  # here and below, so that an offline machine can do without it

    return pooch.os_cache("fastvrf")


def cached(name: str, compute: Callable[[], Tensor]) -> Tensor:
    """The tensor kept under ``name``, mapped into memory; computed if it is absent or damaged."""
    path = cache_folder() / f"{name}.safetensors"
    with suppress(OSError, SafetensorError):
        return safetensors.torch.load_file(path)["tensor"]
    tensor = compute()
    with suppress(OSError, SafetensorError):  # without a cache, the next run is only slower
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace(path, lambda partial: safetensors.torch.save_file({"tensor": tensor}, partial))
    return tensor


def download(url: str, checksum: str, path: Path) -> None:
    """Fetch ``path``. It appears only once its checksum is right."""
    import pooch

    pooch.get_logger().setLevel("WARNING")  # a failure is to be one line
    try:
        pooch.retrieve(url, checksum, fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:
        reason = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"expected {path} or its unpacked folder, and could not download it from {url} "
            f"({reason}); put it there, or name its folder's parent with --data"
        ) from error

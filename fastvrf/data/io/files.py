"""Files that are either whole or absent: tensors with checksums, cached tensors and downloads."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fastvrf._files import cache_folder, replacing, write_atomically
from fastvrf._legacy.checksums import predates_checksums
from fastvrf.errors import InputError, named

CHECKSUM_KEY = "crc32"


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, str]) -> None:
    """Write a safetensors file atomically, with a checksum. The tensors may share memory."""
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header = header | {CHECKSUM_KEY: _file_checksum(tensors, header)}
    write_atomically(path, safetensors.torch.save(tensors, header))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read a safetensors file's tensors and header, and verify its checksum.

    Raises:
        ValueError: if the file is damaged.
    """
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            header = dict(file.metadata() or {})
    except SafetensorError as error:
        raise ValueError(str(error)) from error
    stored = header.pop(CHECKSUM_KEY, None)
    if stored is None and predates_checksums(path, header):
        return tensors, header
    if stored != _file_checksum(tensors, header):
        raise ValueError("the checksum is wrong or missing")
    return tensors, header


def _file_checksum(tensors: dict[str, Tensor], header: dict[str, str]) -> str:
    """Compute a CRC-32 of a header, and of the tensors' names, dtypes, shapes and bytes."""
    shapes = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    crc = zlib.crc32(json.dumps([header, shapes], sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            crc = zlib.crc32(tensors[name].ravel().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def cached_tensor(name: str, compute: Callable[[], Tensor]) -> Tensor:
    """Map the cache's tensor of this name into memory, or else compute it and store it there."""
    path = cache_folder() / f"{name}.safetensors"
    with suppress(OSError, SafetensorError):
        return safetensors.torch.load_file(path)["tensor"]
    tensor = compute()
    with suppress(OSError, SafetensorError):  # without a cache, the next run is only slower
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            safetensors.torch.save_file({"tensor": tensor}, temporary)
    return tensor


def download(url: str, checksum: str, path: Path) -> None:
    """Download a file to ``path``, where it appears only once its checksum is right."""
    try:
        import pooch

        pooch.get_logger().setLevel("WARNING")  # a failure is to be one line
        pooch.retrieve(url, checksum, fname=path.name, path=path.parent)
    except (ImportError, OSError, ValueError) as error:
        reasons = {ValueError: "its checksum is wrong", ModuleNotFoundError: "pooch is missing"}
        reason = reasons.get(type(error), type(error).__name__)
        raise InputError(
            f"expected {path} or its unpacked folder, and could not download it from {url} "
            f"({reason}); put it there, or give the folder that has it as {named('data')}"
        ) from error

"""The reader of embeddings and other arrays, in ``.npz``, ``.npy`` and safetensors files."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.lib import format as npy

from fastvrf.errors import InputError, reading_as

SUFFIXES = (".npz", ".safetensors")
_READ_ERRORS = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read every array of a file. Nothing is unpickled; safetensors' narrow floats are widened."""
    with naming_read_errors(path):
        if path.suffix.lower() == ".safetensors":
            tensors = safetensors.torch.load_file(path)
            return {name: _to_numpy(tensor) for name, tensor in tensors.items()}
        names = stored_shapes(path)
        with np.load(path, allow_pickle=False) as file:
            return {name: file[name] for name in names}


def stored_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Read each array's shape from the file's headers, without loading any values."""
    with naming_read_errors(path):
        if path.suffix.lower() == ".safetensors":
            return _safetensors_shapes(path)
        return _npz_shapes(path)


@contextmanager
def mapped_features(path: Path) -> Iterator[tuple[Sequence[int], Callable[[slice], np.ndarray]]]:
    """Open a file's ``features`` to read them in parts: give their shape, and a reader of rows.

    The reader maps the file anew for each part, so that no pages stay mapped.
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        yield npy.open_memmap(path, "r").shape, partial(_read_npy_rows, path)
        return
    shapes = stored_shapes(path)
    if "features" not in shapes:
        raise InputError(f"{path} holds {', '.join(shapes) or 'no arrays'}; expected features")
    if suffix == ".safetensors":
        yield shapes["features"], partial(_read_safetensors_rows, path)
        return
    with tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(path) as archive:
            unpacked = Path(archive.extract("features.npy", folder))
        yield npy.open_memmap(unpacked, "r").shape, partial(_read_npy_rows, unpacked)


def finite_rows(rows: np.ndarray, path: Path, first: int = 0) -> np.ndarray:
    """Return rows in float64, after checking that they hold only finite real numbers.

    Args:
        rows: ``[N, d]``.
        path: the file that they come from, for messages.
        first: the index of their first row in that file.
    """
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {rows.dtype} where real numbers are needed")
    is_finite = np.isfinite(rows).all(1)
    if not is_finite.all():
        row = first + is_finite.argmin()
        raise InputError(f"row {row} of {path}, from 0, holds NaN or infinity")
    return rows.astype(np.float64)


def naming_read_errors(path: Path) -> AbstractContextManager[None]:
    """Turn a failure to read arrays in the block into an ``InputError`` that names the file."""
    return reading_as(f"a {path.suffix} file", path, *_READ_ERRORS)


def _read_npy_rows(path: Path, rows: slice) -> np.ndarray:
    """Map some rows of a ``.npy`` file into memory."""
    return npy.open_memmap(path, "r")[rows]


def _read_safetensors_rows(path: Path, rows: slice) -> np.ndarray:
    """Read some rows of a safetensors file's ``features``, in float64."""
    with safetensors.safe_open(path, "pt") as file:
        return file.get_slice("features")[rows].double().numpy()


def _safetensors_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Read the tensors' shapes from a safetensors file's header."""
    with safetensors.safe_open(path, "pt") as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in list(file.keys())}


def _npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Read the arrays' shapes from an ``.npz`` file's headers, and refuse arrays of objects."""
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if not member.endswith(".npy"):
                continue
            name = member.removesuffix(".npy")
            with archive.open(member) as file:
                is_version_1 = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
                shapes[name], _, dtype = read(file)
            if dtype.hasobject:
                raise InputError(
                    f"{name} in {path} holds Python objects, and loading them could run code; "
                    "save it as numbers, or as strings with .astype(str)"
                )
    return shapes


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Convert a tensor to an array, in float32 if it has floats of fewer bits."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy()

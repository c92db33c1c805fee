"""The reader of embeddings and other arrays, in ``.npz``, ``.npy`` and safetensors files."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.lib import format as npy

from fastvrf.errors import InputError, reading_as

SUFFIXES = (".npz", ".safetensors")
_UNREADABLE = (
    *(OSError, ValueError, EOFError, RuntimeError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of the file. Nothing is unpickled; safetensors' narrow floats are widened."""
    with reading(path):
        if path.suffix.lower() == ".safetensors":
            return {name: _numpy(t) for name, t in safetensors.torch.load_file(path).items()}
        names = stored_shapes(path)
        with np.load(path, allow_pickle=False) as file:
            return {name: file[name] for name in names}


def stored_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """From the headers alone, so that a file that is too large is refused at once."""
    with reading(path):
        return _shapes(path)


@contextmanager
def mapped_features(path: Path) -> Iterator[tuple[Sequence[int], Callable[[slice], np.ndarray]]]:
    """The features' shape, and a reader that maps the file anew, so that no pages stay mapped."""

    def read_tensor(rows: slice) -> np.ndarray:
        with safetensors.safe_open(path, "pt") as file:
            return file.get_slice("features")[rows].double().numpy()

    def read_array(rows: slice) -> np.ndarray:
        return np.lib.format.open_memmap(array, "r")[rows]

    array, suffix = path, path.suffix.lower()
    if suffix != ".npy" and "features" not in (shapes := stored_shapes(path)):
        raise InputError(f"{path} holds {', '.join(shapes) or 'no arrays'}; expected features")
    if suffix == ".safetensors":
        yield shapes["features"], read_tensor
        return
    with tempfile.TemporaryDirectory() as folder:
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                array = Path(archive.extract("features.npy", folder))
        yield np.lib.format.open_memmap(array, "r").shape, read_array


def finite_rows(rows: np.ndarray, path: Path, first: int = 0) -> np.ndarray:
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {rows.dtype} where real numbers are needed")
    if not (finite := np.isfinite(rows).all(1)).all():
        raise InputError(f"row {first + finite.argmin()} of {path}, from 0, holds NaN or infinity")
    return rows.astype(np.float64)


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    if path.suffix.lower() == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            return {name: tuple(file.get_slice(name).get_shape()) for name in list(file.keys())}
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
            with archive.open(name) as member:
                first = npy.read_magic(member) == (1, 0)
                header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                shapes[name[:-4]], _, dtype = header(member)
            if dtype.hasobject:
                raise InputError(
                    f"{name[:-4]} in {path} holds Python objects, and loading them could run code; "
                    "save it as numbers, or as strings with .astype(str)"
                )
    return shapes


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if narrow else tensor).numpy()


def reading(path: Path) -> AbstractContextManager[None]:
    return reading_as(f"a {path.suffix} file", path, *_UNREADABLE)

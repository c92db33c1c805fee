"""Precomputed embeddings: ``features`` and ``labels`` in an ``.npz`` or safetensors file."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.lib import format as npy

from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import SPLITS
from fastvrf.data.errors import InputError
from fastvrf.data.splits import require_disjoint, split_classes

SUFFIXES = (".npz", ".safetensors")
LAYOUT = "features [N, d] and labels [N], or the same with train_, val_ and test_ in front"


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of the file. Nothing is unpickled; safetensors' narrow floats are widened."""
    with reading(path):
        if path.suffix.lower() == ".safetensors":
            return {name: _numpy(t) for name, t in safetensors.torch.load_file(path).items()}
        names = stored_shapes(path)
        with np.load(path, allow_pickle=False) as file:
            return {name: file[name] for name in names}


def width(path: Path) -> int:
    """The features' d, from the file's headers alone."""
    with reading(path):
        shapes = stored_shapes(path)
    widths = set()
    for prefix in _prefixes(shapes, path):
        features, labels = shapes[f"{prefix}features"], shapes[f"{prefix}labels"]
        if len(features) != 2 or 0 in features or labels not in (features[:1], (features[0], 1)):
            raise InputError(
                f"{path} has {prefix}features {list(features)} and {prefix}labels {list(labels)}; "
                "they must be [N, d] and [N], and not empty"
            )
        widths.add(features[1])
    if len(widths) > 1:
        raise InputError(f"the splits of {path} have the widths {sorted(widths)}; they must agree")
    return widths.pop()


def load(path: Path, data: Path | None, split: str, device: torch.device) -> ClassTasks:
    arrays = read_arrays(path)
    labels = {p: _names(arrays[f"{p}labels"], path) for p in _prefixes(arrays, path)}
    prefix = "" if "" in labels else f"{split}_"
    if prefix not in labels:
        raise InputError(f"{path} has no {prefix}features and {prefix}labels")
    _check_own_split({p.removesuffix("_"): set(names) for p, names in labels.items()}, path)
    members: dict[str, list[int]] = {}
    for row, name in enumerate(labels[prefix]):
        members.setdefault(name, []).append(row)
    names = sorted(members) if prefix else split_classes(members, split, path)
    rows = [row for name in names for row in members[name]]
    inputs = _features(arrays[f"{prefix}features"], f"{prefix}features in {path}")[rows]
    return ClassTasks(
        split, names, torch.tensor([len(members[n]) for n in names]), inputs.to(device)
    )


def _prefixes(names: Collection[str], path: Path) -> list[str]:
    own = [f"{split}_" for split in SPLITS if f"{split}_features" in names]
    if own and "features" in names:
        raise InputError(f"{path} has both features and {own[0]}features; expected {LAYOUT}")
    if not all(f"{p}features" in names and f"{p}labels" in names for p in own or [""]):
        raise InputError(f"{path} holds {', '.join(names) or 'no arrays'}; expected {LAYOUT}")
    return own or [""]


def _check_own_split(classes: dict[str, set[str]], path: Path) -> None:
    """Class numbers may start again in each split, unless they look like the training classes."""
    cure = "give every class its own label, or save only features and labels to be split by class"
    if not all(name.isdecimal() for names in classes.values() for name in names):
        require_disjoint(classes, path, cure)
    require_disjoint({s: c for s, c in classes.items() if c == classes.get("train")}, path, cure)


def _names(labels: np.ndarray, path: Path) -> list[str]:
    labels = labels.ravel()
    if labels.dtype.kind == "S":
        return [label.decode(errors="backslashreplace") for label in labels.tolist()]
    if labels.dtype.kind == "f" and all(label.is_integer() for label in labels.tolist()):
        return [str(int(label)) for label in labels.tolist()]
    if labels.dtype.kind not in "iuU":
        raise InputError(f"the labels in {path} must name classes, by whole numbers or strings")
    return [str(label) for label in labels.tolist()]


def _features(features: np.ndarray, name: str) -> torch.Tensor:
    if features.dtype.kind not in "biuf":
        raise InputError(f"{name} must be real numbers, not {features.dtype}")
    with np.errstate(over="ignore"):
        features = features.astype(np.float32, copy=False)
    if not (finite := np.isfinite(features).all(1)).all():
        raise InputError(f"row {finite.argmin()} of {name}, from 0, is not finite in float32")
    return torch.from_numpy(features)


def stored_shapes(path: Path) -> dict[str, tuple[int, ...]]:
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


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path} as a {path.suffix} file: {reason}") from error


_UNREADABLE = (
    *(OSError, ValueError, EOFError, RuntimeError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, safetensors.SafetensorError),
)

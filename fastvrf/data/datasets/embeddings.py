"""Embeddings or images: ``features`` and ``labels`` in an ``.npz`` or safetensors file."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from fastvrf.data.augment import PHOTOGRAPHS
from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import SPLITS
from fastvrf.data.inputs import label_names
from fastvrf.data.io.arrays import read_arrays, stored_shapes
from fastvrf.data.numbers import require_float32_holds
from fastvrf.data.splits import require_disjoint, split_classes
from fastvrf.errors import InputError

LAYOUT = "features [N, d] and labels [N], or the same with train_, val_ and test_ in front"


def input_shape(path: Path) -> tuple[int, ...]:
    """Of one row of the features, from the file's headers alone."""
    shapes = stored_shapes(path)
    widths = set()
    for prefix in _prefixes(shapes, path):
        features, labels = shapes[f"{prefix}features"], shapes[f"{prefix}labels"]
        usable = len(features) == 2 or (len(features) == 4 and features[1] in (1, 3))
        if not usable or 0 in features or labels not in (features[:1], (features[0], 1)):
            raise InputError(
                f"{path} has {prefix}features {list(features)} and {prefix}labels {list(labels)}; "
                "they must be [N, d] and [N], and not empty; images are [N, 1 or 3, H, W]"
            )
        widths.add(features[1:])
    if len(widths) > 1:
        shown = [list(shape) if shape[1:] else shape[0] for shape in sorted(widths)]
        raise InputError(f"the splits of {path} have the widths {shown}; they must agree")
    return widths.pop()


def load(path: Path, data: Path | None, split: str, device: torch.device) -> ClassTasks:
    arrays = read_arrays(path)
    labels = {
        p: label_names(arrays[f"{p}labels"], f"the labels in {path}")
        for p in _prefixes(arrays, path)
    }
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
    counts = torch.tensor([len(members[name]) for name in names])
    augmentation = PHOTOGRAPHS if inputs.shape[1:2] == (3,) and inputs.ndim == 4 else None
    tasks = ClassTasks._in_order(split, names, counts, inputs.to(device), augmentation)
    tasks._numbered_by_split = bool(prefix)
    return tasks


def require_precision(path: Path) -> None:
    """Refuse a feature that ``load`` would spoil by rounding it to float32."""
    if len(input_shape(path)) > 1:  # images, which are bytes
        return
    arrays = read_arrays(path)
    for prefix in _prefixes(arrays, path):
        features = arrays[f"{prefix}features"]
        if features.dtype.kind in "iuf" and not np.can_cast(features.dtype, np.float32):
            rows = torch.from_numpy(features.astype(np.float64, copy=False))
            require_float32_holds(f"{prefix}features in {path}", rows)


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


def _features(features: np.ndarray, name: str) -> torch.Tensor:
    if features.ndim == 4:
        if features.dtype != np.uint8:
            raise InputError(f"{name} are images, which must be uint8, not {features.dtype}")
        return torch.from_numpy(features)
    if features.dtype.kind not in "biuf":
        raise InputError(f"{name} must be real numbers, not {features.dtype}")
    with np.errstate(over="ignore"):
        features = features.astype(np.float32, copy=False)
    if not (finite := np.isfinite(features).all(1)).all():
        raise InputError(f"row {finite.argmin()} of {name}, from 0, is not finite in float32")
    return torch.from_numpy(features)

"""Embeddings or images: ``features`` and ``labels`` in an ``.npz`` or safetensors file.

A file with a split of its own has a prefix, such as ``train_``, before each array's name.
"""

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


def read_input_shape(path: Path) -> tuple[int, ...]:
    """Check the shapes of a file's arrays from their headers, and return that of one input."""
    shapes = stored_shapes(path)
    input_shapes = set()
    for prefix in _array_prefixes(shapes, path):
        features = shapes[f"{prefix}features"]
        labels = shapes[f"{prefix}labels"]
        if not _are_usable_shapes(features, labels):
            raise InputError(
                f"{path} has {prefix}features {list(features)} and {prefix}labels {list(labels)}; "
                "they must be [N, d] and [N], and not empty; images are [N, 1 or 3, H, W]"
            )
        input_shapes.add(features[1:])
    if len(input_shapes) > 1:
        widths = [shape[0] if len(shape) == 1 else list(shape) for shape in sorted(input_shapes)]
        raise InputError(f"the splits of {path} have the widths {widths}; they must agree")
    return input_shapes.pop()


def load(path: Path, data: Path | None, split: str, device: torch.device) -> ClassTasks:
    """Load one split of a file of labeled embeddings or images. ``data`` is not used."""
    arrays = read_arrays(path)
    labels = {
        prefix: label_names(arrays[f"{prefix}labels"], f"the labels in {path}")
        for prefix in _array_prefixes(arrays, path)
    }
    has_own_split = "" not in labels
    prefix = f"{split}_" if has_own_split else ""
    if prefix not in labels:
        raise InputError(f"{path} has no {prefix}features and {prefix}labels")
    _require_separate_splits(labels, path)

    class_rows: dict[str, list[int]] = {}
    for row, name in enumerate(labels[prefix]):
        class_rows.setdefault(name, []).append(row)
    names = sorted(class_rows) if has_own_split else split_classes(class_rows, split, path)
    rows = [row for name in names for row in class_rows[name]]
    counts = torch.tensor([len(class_rows[name]) for name in names])
    inputs = _checked_features(arrays[f"{prefix}features"], f"{prefix}features in {path}")[rows]
    is_rgb = inputs.ndim == 4 and inputs.shape[1] == 3
    augmentation = PHOTOGRAPHS if is_rgb else None
    tasks = ClassTasks._in_order(split, names, counts, inputs.to(device), augmentation)
    tasks._numbered_by_split = has_own_split
    return tasks


def require_precision(path: Path) -> None:
    """Refuse a feature that ``load`` would spoil by rounding it to float32."""
    if len(read_input_shape(path)) > 1:  # images, which are bytes
        return
    arrays = read_arrays(path)
    for prefix in _array_prefixes(arrays, path):
        features = arrays[f"{prefix}features"]
        if features.dtype.kind in "iuf" and not np.can_cast(features.dtype, np.float32):
            rows = torch.from_numpy(features.astype(np.float64, copy=False))
            require_float32_holds(f"{prefix}features in {path}", rows)


def _are_usable_shapes(features: tuple[int, ...], labels: tuple[int, ...]) -> bool:
    """Tell whether these are the shapes of some vectors or images, and of a label for each."""
    are_vectors = len(features) == 2
    are_images = len(features) == 4 and features[1] in (1, 3)
    if not (are_vectors or are_images) or 0 in features:
        return False
    return labels in ((features[0],), (features[0], 1))


def _array_prefixes(names: Collection[str], path: Path) -> list[str]:
    """Return the prefixes of the splits that a file holds, or ``[""]`` if it is not split."""
    prefixes = [f"{split}_" for split in SPLITS if f"{split}_features" in names]
    if prefixes and "features" in names:
        raise InputError(f"{path} has both features and {prefixes[0]}features; expected {LAYOUT}")
    prefixes = prefixes or [""]
    for prefix in prefixes:
        if f"{prefix}features" not in names or f"{prefix}labels" not in names:
            raise InputError(f"{path} holds {', '.join(names) or 'no arrays'}; expected {LAYOUT}")
    return prefixes


def _require_separate_splits(labels: dict[str, list[str]], path: Path) -> None:
    """Refuse a file whose own splits share classes, given the labels under each prefix.

    Class numbers may start again in each split, unless they are exactly the training split's.
    """
    classes = {prefix.removesuffix("_"): set(names) for prefix, names in labels.items()}
    advice = "give every class its own label, or save only features and labels to be split by class"
    are_numbered = all(name.isdecimal() for names in classes.values() for name in names)
    if are_numbered:
        training = classes.get("train")
        classes = {split: names for split, names in classes.items() if names == training}
    require_disjoint(classes, path, advice)


def _checked_features(features: np.ndarray, name: str) -> torch.Tensor:
    """Convert features to a tensor: images must be bytes, and vectors finite in float32."""
    if features.ndim == 4:
        if features.dtype != np.uint8:
            raise InputError(f"{name} are images, which must be uint8, not {features.dtype}")
        return torch.from_numpy(features)
    if features.dtype.kind not in "biuf":
        raise InputError(f"{name} must be real numbers, not {features.dtype}")
    with np.errstate(over="ignore"):
        features = features.astype(np.float32, copy=False)
    is_finite = np.isfinite(features).all(1)
    if not is_finite.all():
        raise InputError(f"row {is_finite.argmin()} of {name}, from 0, is not finite in float32")
    return torch.from_numpy(features)

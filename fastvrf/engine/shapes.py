"""The dimensions of every tensor that an operator takes or makes, and the checks that follow."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._bases import ROUNDS, padded_count
from fastvrf.covariances.built_in import PARAMETER_DIMS

Tensors = dict[str, Tensor]  # by their names in DIMS

# After the task dimensions: n support points, m queries, d input width, D bases, F features
# (D, or 2 D with "sincos"), C outputs, Q components of a mixture, l lengthscales (1 or d),
# R ridges, and k the size of the system that is solved.
# HadamardDraws come as signs and lengths in place of omega: S rounds, and D in whole blocks as P.
INPUTS = {
    "x": "nd",
    "x2": "md",
    "query": "md",
    "omega": "Dd",
    "signs": "SP",
    "lengths": "D",
    "mean": "d",
    "std": "d",
    "bias": "D",
    "gram": "nn",
    "triangle": "nn",
    "y": "nC",
    "values": "mC",  # a row for each point of x2, or of x if there is none
    "weights": "FC",
    "ridge": "",
    "noise_variance": "",
    "ridges": "R",
    "mask": "n",
    "sample_weight": "n",
    "raw_weight": "n",  # with its zeros, which the passes' mask and sample_weight hide
    **{f"covariance.{name}": dims for name, dims in PARAMETER_DIMS.items()},
}
RESULTS = {
    "features": "nF",
    "products": "nm",
    "multiplied": "nC",
    "fitted": "FC",
    "predictions": "mC",
    "alpha": "kC",
    "logdet": "",
    "info": "",
    "jitter": "",
    "factor": "kk",
    "density": "",
    "slopes": "nm",
    "turns": "nm",
}
POINTS = ("x", "x2", "query")
STRUCTURE = ("signs", "lengths")  # of HadamardDraws, which have neither tasks nor gradients
BASES = ("omega", *STRUCTURE, "bias", "mean", "std")
# A forward pass may leave these for the backward.
PHASES = {f"{name}.phases": f"{INPUTS[name][0]}D" for name in POINTS}
DIMS = INPUTS | RESULTS | PHASES | {f"{name}.grad": dims for name, dims in RESULTS.items()}

_MEANING = {
    "n": "{} points",
    "m": "{} points",
    "d": "width {}",
    "D": "{} bases",
    "F": "{} features",
    "C": "{} outputs",
    "Q": "{} components",
}
_COMPUTED_IN = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
}
# These may not add task dimensions to a call.
PER_TASK = ("ridge", "noise_variance", "mask", "sample_weight", "raw_weight")
describe = attrgetter("shape", "dtype", "device")
MOST_LAYOUTS = 1024
_LAYOUTS: dict[tuple[Any, ...], "Layout"] = {}


class Layout(NamedTuple):
    """What the checks find out about a call's tensors."""

    batch: tuple[int, ...]  # the task dimensions
    sizes: dict[str, int]  # by letter, with T for the number of tasks
    dtype: torch.dtype
    device: torch.device
    empty: bool
    half: bool  # whether any tensor has to be widened
    own: tuple[str, ...]  # the inputs that differ between tasks
    shared: tuple[str, ...]  # and the others
    shapes: dict[str, tuple[int, ...]]  # of every tensor, with all tasks; see `with_shapes`
    signature: str = ""  # all that was checked, as a key that is quick to hash; see `cached_layout`


def check(
    tensors: Mapping[str, Tensor], tasks: tuple[int, ...] = (), activation: str = "cos"
) -> Layout:
    """Return the tensors' ``Layout``, or raise an error that names the first wrong argument.

    ``tasks`` are the task dimensions of other arguments, which were checked apart from these.
    """
    labels = _labels(tensors)
    dtype, device = _check_types(tensors, labels)
    sizes = _check_sizes(tensors, labels, activation)
    batch = _check_tasks(tensors, labels, tasks)
    if "l" in sizes and sizes["l"] != 1 and sizes["l"] != sizes["d"]:
        raise ValueError(
            f"covariance.lengthscale has width {sizes['l']} but x has width {sizes['d']}; "
            f"it must be a number, [..., 1] or [..., {sizes['d']}]"
        )
    if "signs" in tensors:
        _check_structure(tensors, labels, sizes)
    if sizes.get("D") == 0:
        raise ValueError(f"{labels['omega']} has no bases; it must be [..., D, d] with D ≥ 1")
    sizes["T"] = 1
    for size in batch:
        sizes["T"] *= size
    if "n" in sizes:
        sizes.setdefault("m", sizes["n"])
    empty = any(size == 0 for size in sizes.values())
    half = any(tensor.dtype not in (dtype, torch.bool) for tensor in tensors.values())
    own = tuple(name for name, tensor in tensors.items() if _has_tasks(name, tensor))
    shared = tuple(name for name in tensors if name not in own)
    return Layout(
        batch=batch,
        sizes=sizes,
        dtype=dtype,
        device=device,
        empty=empty,
        half=half,
        own=own,
        shared=shared,
        shapes={},
    )


def with_shapes(layout: Layout) -> Layout:
    """The layout with its ``shapes``, and the size k of its system.

    This is apart from ``check``, so that ``torch.compile`` need not trace it or guard on the route.
    """
    sizes = dict(layout.sizes)
    if "n" in sizes:
        sizes["k"] = cast(int, torch.sym_min(sizes["n"], sizes.get("F", sizes["n"])))
    shapes = {
        name: (*layout.batch, *[sizes[letter] for letter in dims])
        for name, dims in DIMS.items()
        if all(letter in sizes for letter in dims)
    }
    return layout._replace(sizes=sizes, shapes=shapes)


def cached_layout(
    tensors: Mapping[str, Tensor], tasks: tuple[int, ...] = (), activation: str = "cos"
) -> Layout:
    """Check the tensors and return their layout, cached since that costs more than a small call."""
    key = tasks, activation, *tensors, *map(describe, tensors.values())
    layout = _LAYOUTS.get(key)
    if layout is None:
        if len(_LAYOUTS) >= MOST_LAYOUTS:
            _LAYOUTS.clear()
        layout = with_shapes(check(tensors, tasks, activation))
        layout = layout._replace(signature=repr(key))
        _LAYOUTS[key] = layout
    return layout


def in_dtype(tensors: Mapping[str, Tensor], dtype: torch.dtype) -> Tensors:
    """The tensors in this dtype, but for the mask."""
    return {name: t if name == "mask" else t.to(dtype) for name, t in tensors.items()}


def phases_of(tensors: Mapping[str, Tensor]) -> tuple[str, ...]:
    """The names of the phases that a forward pass on these tensors may save."""
    return tuple([f"{name}.phases" for name in POINTS if name in tensors])


def _labels(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """What an error calls each tensor: the argument, or the part of it, that the user gave."""
    draws = "omega.draws" if "mean" in tensors else "omega"
    return {name: name for name in tensors} | {
        "omega": draws,
        "signs": f"{draws}.signs",
        "lengths": f"{draws}.lengths",
        "mean": "omega.mean",
        "std": "omega.std",
    }


def _has_tasks(name: str, tensor: Tensor) -> bool:
    """Whether any dimension before the tensor's own is longer than 1."""
    return any(size != 1 for size in tensor.shape[: tensor.dim() - len(DIMS[name])])


def flatten(tensors: Mapping[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """The tensors, each with exactly one task dimension."""
    return {name: _flatten(name, tensor, layout) for name, tensor in tensors.items()}


def _flatten(name: str, tensor: Tensor, layout: Layout) -> Tensor:
    """The tensor with one task dimension: a view, unless only some of its tasks broadcast."""
    shape = tensor.shape
    count = layout.sizes["T"]
    rank = len(shape) - len(DIMS[name])
    if rank == 0:
        return tensor.expand(count, *shape)
    if rank == len(layout.batch) == 1:
        return tensor if shape[0] == count else tensor.expand(count, *shape[1:])
    return tensor.expand(layout.batch + shape[rank:]).reshape(count, *shape[rank:])


def check_mask(mask: Tensor, points: int | None = None, error: type[Exception] = TypeError) -> None:
    """Raise unless the mask is boolean and, if ``points`` is given, has that many.

    Operators leave ``points`` to the check of all sizes, and modules raise ``ValueError``.
    """
    if points is None:
        if mask.dtype != torch.bool:
            raise error(f"mask is {mask.dtype}; it must be torch.bool")
    elif mask.dtype != torch.bool or mask.shape[-1:] != (points,):
        raise error(
            f"mask is {mask.dtype} {list(mask.shape)}; it must be torch.bool [..., {points}]"
        )


def _check_types(
    tensors: Mapping[str, Tensor], labels: dict[str, str]
) -> tuple[torch.dtype, torch.device]:
    """Check each tensor's type, dtype and device. Gives the dtype and device to compute in."""
    lead, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        label = labels[name]
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{label} is of type {type(tensor).__name__}; it must be a torch.Tensor"
            )
        if tensor.layout != torch.strided or tensor.is_nested:
            raise TypeError(f"{label} is sparse or nested; it must be an ordinary dense tensor")
        if tensor.device != first.device:
            raise ValueError(
                f"{label} is on {tensor.device} but {lead} is on {first.device}; "
                "all tensors must be on one device"
            )
        if name == "mask":
            check_mask(tensor)
        elif tensor.dtype not in _COMPUTED_IN:
            hint = " (one-hot rows for class labels)" if name == "y" else ""
            raise TypeError(f"{label} is {tensor.dtype}; it must be real floating point{hint}")
        elif _COMPUTED_IN[tensor.dtype] != _COMPUTED_IN[first.dtype]:
            raise TypeError(
                f"{label} is {tensor.dtype} but {lead} is {first.dtype}; "
                "either all tensors are float64 or none is"
            )
    return _COMPUTED_IN[first.dtype], first.device


def _check_sizes(
    tensors: Mapping[str, Tensor], labels: dict[str, str], activation: str
) -> dict[str, int]:
    """Check that each letter has one size in all tensors, and give those sizes."""
    sizes: dict[str, int] = {}
    source: dict[str, str] = {}
    for name, tensor in tensors.items():
        label = labels[name]
        dims = "nC" if name == "values" and "x2" not in tensors else INPUTS[name]
        if tensor.dim() < len(dims) or (name == "gram" and tensor.shape[-1] != tensor.shape[-2]):
            form = ", ".join(dims.replace("F", "D"))  # as the manual calls the features
            raise ValueError(f"{label} has shape {list(tensor.shape)}; it must be [..., {form}]")
        for letter, size in zip(dims, tensor.shape[tensor.dim() - len(dims) :], strict=True):
            if letter not in sizes:
                sizes[letter] = size
                source[letter] = label
                if letter == "D":
                    sizes["F"] = features_per_basis(activation) * size
                    source["F"] = label
                    if activation == "sincos":
                        source["F"] += " with activation 'sincos'"
            elif size != sizes[letter]:
                meaning = _MEANING[letter].format
                form = ", ".join(f"{sizes[letter]}" if dim == letter else dim for dim in dims)
                hint = ", even with one output" if name in ("y", "values") else ""
                raise ValueError(
                    f"{label} has {meaning(size)} but {source[letter]} has "
                    f"{meaning(sizes[letter])}; {label} must be [..., {form}]{hint}"
                )
    return sizes


def _check_structure(
    tensors: Mapping[str, Tensor], labels: dict[str, str], sizes: dict[str, int]
) -> None:
    """Check the shapes of the tensors of ``HadamardDraws``."""
    shapes = (ROUNDS, padded_count(sizes["D"], sizes["d"])), (sizes["D"],)
    for name, shape in zip(STRUCTURE, shapes, strict=True):
        if tensors[name].shape != shape:
            raise ValueError(
                f"{labels[name]} has shape {list(tensors[name].shape)}; it must be {list(shape)}, "
                "as HadamardDraws.sample makes it"
            )


def _check_tasks(
    tensors: Mapping[str, Tensor], labels: dict[str, str], batch: tuple[int, ...]
) -> tuple[int, ...]:
    """Broadcast the task dimensions. Ridge, mask and weights come last, and may not add any."""
    for name, tensor in tensors.items():
        tasks = tuple(tensor.shape[: tensor.dim() - len(INPUTS[name])])
        rank = max(len(batch), len(tasks))
        padded = [(1,) * (rank - len(shape)) + shape for shape in (batch, tasks)]
        pairs = list(zip(*padded, strict=True))
        if name in PER_TASK:
            if rank > len(batch) or any(own != 1 and own != size for size, own in pairs):
                each = "row" if INPUTS[name] else "value"
                several = name == "ridge" and "gram" in tensors
                path = ". For several ridges on one gram, use krr_path" if several else ""
                raise ValueError(
                    f"{name} has shape {list(tensor.shape)} but the tasks have shape "
                    f"{list(batch)}; {name} must have one {each} for all tasks or one for each"
                    f"{path}"
                )
        elif any(own != 1 and size != 1 and own != size for size, own in pairs):
            raise ValueError(
                f"{labels[name]} has task dimensions {list(tasks)}, which do not broadcast with "
                f"the {list(batch)} of the other arguments"
            )
        else:
            batch = tuple(own if size == 1 else size for size, own in pairs)
    return batch

"""For the check at first use: a small problem that reaches the same kernels as a user's call."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._bases import ROUNDS, padded_count
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda.verdicts import TooManyLaunchesError, Work, survey
from fastvrf.engine import shapes
from fastvrf.engine.shapes import DIMS, INPUTS, POINTS, STRUCTURE

if TYPE_CHECKING:
    from fastvrf.engine.gpu import Pass

# The sizes that are tried, best first. The best gives a loop over it several turns.
SIZES = {"D": (272, 144, 48, 16), "C": (48, 16)} | dict.fromkeys("nmd", (144, 80, 48, 16))
# How far apart a tensor's rows may lie. Kernels are compiled anew for strides that need 64 bits.
GAPS = (None, 0, 2**22, 2**27, 2**31, math.inf)
SMALL_BYTES = 1 << 28
FEW_LAUNCHES = 64  # a small workspace cuts even the best sizes into thousands

Choices = dict[str, Any]  # a size for each letter, a gap for each tensor, and the processors
_Form = tuple[list[int], list[int]]  # shape and strides


class Problem:
    """The user's pass with other sizes. It keeps each tensor's layout, but none of its data."""

    def __init__(self, backend: CudaBackend, job: "Pass", tensors: Mapping[str, Tensor]) -> None:
        self.backend = backend
        self.job = job._replace(options=job.options._replace(scale=None))  # a tiny one hides errors
        self.models = {n: t.detach() for n, t in shapes.flatten(tensors, job.layout).items()}
        self.shared = job.layout.shared if job.layout.sizes["T"] > 1 else STRUCTURE
        letters = [c for c in "TDnmdCQ" if any(c in "T" + DIMS[name] for name in tensors)]
        if "x2" not in tensors and "query" not in tensors and "m" in letters:
            letters.remove("m")  # it is n
        processors = backend.card(job.layout.device).processors
        self.candidates: dict[str, list[Any]] = {name: list(GAPS) for name in tensors}
        self.candidates |= {f"/{c}": _sizes(c, job.layout.sizes[c]) for c in letters}
        self.candidates["/processors"] = [*_doubling(1, processors), processors]
        self.choices: Choices = dict.fromkeys(tensors, math.inf) | {"/processors": processors}
        self.choices |= {f"/{letter}": job.layout.sizes[letter] for letter in letters}
        self.cut = False  # whether the workspace shrinks with the problem
        self.launches = math.inf

    def shrink(self, wanted: set[str], binaries: set[str]) -> None:
        """Make each choice as good as still reaches what is wanted, using only these binaries.

        While the launches are many, any choice that makes them fewer counts as good.
        """
        self.launches = survey(*self.build(borrow=True)[1:]).launches
        before = None
        while before != self.choices:
            before = self.choices
            for name in self.candidates:
                for value, most in self._alternatives(name):
                    if self._move(self.choices | {name: value}, wanted, binaries, most):
                        break

    def build(self, borrow: bool = False) -> tuple["Pass", Work, dict[str, Tensor]]:
        """The pass, a function that runs it on the card, and its tensors, which are not filled.

        Tensors that will never be filled may ``borrow`` the user's memory.
        """
        tensors = {}
        for name, (shape, strides) in self._forms().items():
            model = self.models[name]
            offset = model.data_ptr() % 16 // model.itemsize * (self.choices[name] is not None)
            count, own = offset + _span((shape, strides)), model.untyped_storage()
            fits = count * model.itemsize <= own.nbytes() and own.data_ptr() % 16 == 0
            room = model if borrow and fits else model.new_empty(count)
            tensor = room.as_strided(shape, strides, offset)
            tensors[name] = tensor[0] if name in self.shared else tensor
        inputs = {name: tensor for name, tensor in tensors.items() if name in INPUTS}
        layout = shapes.check(inputs, (), self.job.options.activation)
        job = self.job._replace(layout=shapes.with_shapes(layout))
        share = min(_work(job.layout) / _work(self.job.layout), 1) if self.cut else 1
        workspace = max(int(share * self.backend.workspace), min(self.backend.workspace, 1 << 16))
        return job, job.on(self.backend.limited(self.choices["/processors"], workspace)), tensors

    def _alternatives(self, name: str) -> list[tuple[Any, float]]:
        """The other values worth trying for a choice, each with the most launches it may take."""
        values = self.candidates[name]
        place = values.index(self.choices[name])
        better = [(value, max(self.launches, FEW_LAUNCHES)) for value in values[:place]]
        if self.launches <= FEW_LAUNCHES or not name.startswith("/"):
            return better
        return better + [(value, self.launches - 1) for value in values[place + 1 :]]

    def _move(self, choices: Choices, wanted: set[str], binaries: set[str], most: float) -> bool:
        before, most_bytes = (self.choices, self.cut), max(self._bytes(), SMALL_BYTES)
        self.choices = choices
        for cut in (False, True) if self._bytes() <= most_bytes else ():
            self.cut = cut
            try:
                found = survey(*self.build(borrow=True)[1:], most)
            except TooManyLaunchesError:
                continue
            if wanted <= found.keys() and binaries.issuperset(found.values()):
                self.launches = found.launches
                return True
        self.choices, self.cut = before
        return False

    def _bytes(self) -> int:
        return self.job.layout.dtype.itemsize * sum(map(_span, self._forms().values()))

    def _forms(self) -> dict[str, _Form]:
        sizes = {name[1:]: size for name, size in self.choices.items() if name[0] == "/"}
        if "D" in sizes:
            sizes["F"] = features_per_basis(self.job.options.activation) * sizes["D"]
        if "n" in sizes:
            sizes.setdefault("m", sizes["n"])
            sizes["k"] = min(sizes["n"], sizes.get("F", sizes["n"]))
        sizes["l"] = sizes["d"] if self.job.layout.sizes.get("l", 1) > 1 else 1
        if "signs" in self.models:
            sizes |= {"S": ROUNDS, "P": padded_count(sizes["D"], sizes["d"])}
        forms = {}
        for name, model in self.models.items():
            shape = [sizes[letter] for letter in "T" + DIMS[name]]
            forms[name] = shape, _strides(model, shape, self.choices[name])
        return forms


def _sizes(letter: str, own: int) -> list[int]:
    """They leave the remainders that decide whether rows are aligned, and end with the user's."""
    if letter not in SIZES:
        return list(dict.fromkeys([3, *_doubling(6, own), own]))
    sizes = [size + own % 16 for size in SIZES[letter]] + [8 + own % 4]
    sizes += [size + own % 16 for size in _doubling(2 * SIZES[letter][0], own - 15)]
    return list(dict.fromkeys([*sizes, own]))


def _doubling(start: int, stop: int) -> list[int]:
    return [start << power for power in range(stop.bit_length()) if start << power < stop]


def _strides(model: Tensor, shape: list[int], gap: float | None) -> list[int]:
    """Contiguous for no ``gap``; else in the model's order, and with gaps where it has them."""
    own = model.stride()
    if gap == math.inf and shape == list(model.shape):
        return list(own)
    order = sorted(range(len(shape)), key=lambda dim: (gap is not None and own[dim], -dim))
    strides, extent, own_extent = [0] * len(shape), 1, 1
    for dim in order:
        if own[dim] == 0 and (dim == 0 or gap is not None):
            continue
        if gap is not None and own[dim] != own_extent:
            extent = max(extent, int(min(own[dim], gap)))
            extent += (own[dim] - extent) % 16
        strides[dim] = extent
        extent, own_extent = extent * shape[dim], own[dim] * model.shape[dim]
    return strides


def _span(form: _Form) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(*form, strict=True))


def _work(layout: shapes.Layout) -> int:
    sizes = layout.sizes
    return sizes["T"] * (sizes.get("n", 0) + sizes["m"]) * sizes.get("D", sizes["m"])


def off_the_kink(name: str, values: Tensor) -> Tensor:
    """Keeps every phase away from 0, where rounding alone would switch a ReLU's gradient."""
    if name == "bias":
        return values + values.sign()
    return values / 64 if name in POINTS else values


def partly_remote(name: str, values: Tensor) -> Tensor:
    """Moves every third point far from the others, and keeps those near each other."""
    if name in POINTS:
        values[..., ::3, 0] += 16
    return values


def draw(name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
    """Values for a tensor, on the CPU, that keep every operator well conditioned."""
    normal = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
    match name.removeprefix("covariance."):
        case "x" | "x2" | "query":
            return normal / math.sqrt(shape[-1])
        case "gram":
            return normal @ normal.mT / shape[-1]
        case "triangle":
            return normal.tril(-1) / (2 * math.sqrt(shape[-1])) + torch.eye(shape[-1], device="cpu")
        case "mask":
            if len(shape) > 1 and shape[0] > 1:  # a short task, which may take another route
                normal[-1, ..., 8:] = 1
            return normal < 1
        case "raw_weight":
            return normal.relu()
        case "signs":
            return normal.sign()
        case "lengths":
            return 16 * normal.sigmoid() + 8
        case "means":
            return normal / 5
        case "variances":
            return normal.sigmoid() / 30
        case "std" | "ridge" | "lengthscale" | "sample_weight":
            return normal.sigmoid() + 0.5
    return normal.sigmoid() if name == "covariance.weights" else normal

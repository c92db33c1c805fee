"""The search for a small problem that reaches the same kernels as a user's call."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._bases import ROUNDS, padded_count
from fastvrf.backends.cuda.kernels import CudaKernels
from fastvrf.backends.cuda.recorder import Work
from fastvrf.backends.cuda.self_test.launches import Survey, TooManyLaunchesError, survey
from fastvrf.engine import shapes
from fastvrf.engine.passes import Pass
from fastvrf.engine.shapes import DIMS, INPUTS, STRUCTURE

# The sizes that are tried, best first. The best gives a loop over it several turns.
SIZES = {"D": (272, 144, 48, 16), "C": (48, 16)} | dict.fromkeys("nmd", (144, 80, 48, 16))
# How far apart a tensor's rows may lie. Kernels are compiled anew for strides that need 64 bits.
GAPS = (None, 0, 2**22, 2**27, 2**31, math.inf)
SMALL_BYTES = 1 << 28
LEAST_WORKSPACE = 1 << 16
FEW_LAUNCHES = 64  # a small workspace cuts even the best sizes into thousands

# A gap under each tensor's name, a size under "/" and each letter, and "/processors".
Choices = dict[str, Any]
_Form = tuple[list[int], list[int]]  # shape and strides


class SmallProblem:
    """The user's pass with other sizes. It keeps each tensor's layout, but none of its data."""

    def __init__(self, kernels: CudaKernels, job: Pass, tensors: Mapping[str, Tensor]) -> None:
        self.kernels = kernels
        self.job = replace(job, options=job.options._replace(scale=None))  # a tiny one hides errors
        self.models = {n: t.detach() for n, t in shapes.flatten(tensors, job.layout).items()}
        self.shared = job.layout.shared if job.layout.sizes["T"] > 1 else STRUCTURE
        letters = [c for c in "TDnmdCQ" if any(c in "T" + DIMS[name] for name in tensors)]
        if "x2" not in tensors and "query" not in tensors and "m" in letters:
            letters.remove("m")  # it is n
        processors = kernels.card(job.layout.device).processors
        self.candidates: dict[str, list[Any]] = {name: list(GAPS) for name in tensors}
        self.candidates |= {f"/{c}": _sizes(c, job.layout.sizes[c]) for c in letters}
        self.candidates["/processors"] = [*_doubling(1, processors), processors]
        self.choices: Choices = dict.fromkeys(tensors, math.inf) | {"/processors": processors}
        self.choices |= {f"/{letter}": job.layout.sizes[letter] for letter in letters}
        self.cut = False  # whether the workspace shrinks with the problem
        self.launches = math.inf

    def shrink(self, traits: set[str], binaries: set[str]) -> None:
        """Simplify the problem as far as it still reaches these traits with only these binaries.

        While the launches are many, any choice that makes them fewer counts as good.
        """
        self.launches = self._survey().launches
        before = None
        while before != self.choices:
            before = self.choices
            for name in self.candidates:
                for value, most in self._alternatives(name):
                    if self._try_choices(self.choices | {name: value}, traits, binaries, most):
                        break

    def build(self, borrow: bool = False) -> tuple[Pass, Work, dict[str, Tensor]]:
        """The pass, a function that runs it on the card, and its tensors, which are not filled.

        Tensors that will never be filled may ``borrow`` the user's memory.
        """
        tensors = {}
        for name, (shape, strides) in self._forms().items():
            model = self.models[name]
            offset = 0
            if self.choices[name] is not None:  # as far from an aligned address as the user's
                offset = model.data_ptr() % 16 // model.itemsize
            count = offset + _span((shape, strides))
            own = model.untyped_storage()
            fits = count * model.itemsize <= own.nbytes() and own.data_ptr() % 16 == 0
            room = model if borrow and fits else model.new_empty(count)
            tensor = room.as_strided(shape, strides, offset)
            tensors[name] = tensor[0] if name in self.shared else tensor
        inputs = {name: tensor for name, tensor in tensors.items() if name in INPUTS}
        layout = shapes.check(inputs, (), self.job.options.activation)
        job = replace(self.job, layout=shapes.with_shapes(layout))
        kernels = self.kernels.limited(self.choices["/processors"], self._workspace(job.layout))
        return job, partial(job.run_steps, kernels), tensors

    def _workspace(self, layout: shapes.Layout) -> int:
        """The user's workspace, which with ``cut`` shrinks in proportion to the work."""
        whole = self.kernels.workspace
        if not self.cut:
            return whole
        share = _amount_of_work(layout) / _amount_of_work(self.job.layout)
        return min(max(int(share * whole), LEAST_WORKSPACE), whole)

    def _survey(self, most: float = math.inf) -> Survey:
        """What the problem would launch, with the present choices."""
        _, work, tensors = self.build(borrow=True)
        return survey(work, tensors, most)

    def _alternatives(self, name: str) -> list[tuple[Any, float]]:
        """The other values worth trying for a choice, each with the most launches it may take."""
        values = self.candidates[name]
        place = values.index(self.choices[name])
        better = [(value, max(self.launches, FEW_LAUNCHES)) for value in values[:place]]
        if self.launches <= FEW_LAUNCHES or not name.startswith("/"):
            return better
        return better + [(value, self.launches - 1) for value in values[place + 1 :]]

    def _try_choices(
        self, choices: Choices, traits: set[str], binaries: set[str], most: float
    ) -> bool:
        """Keep these choices if they reach the traits with these binaries and ``most`` launches."""
        before = self.choices, self.cut
        most_bytes = max(self._bytes(), SMALL_BYTES)
        self.choices = choices
        for cut in (False, True) if self._bytes() <= most_bytes else ():
            self.cut = cut
            try:
                found = self._survey(most)
            except TooManyLaunchesError:
                continue
            if traits <= found.keys() and binaries.issuperset(found.values()):
                self.launches = found.launches
                return True
        self.choices, self.cut = before
        return False

    def _bytes(self) -> int:
        """The memory that the tensors take, with the present choices."""
        return self.job.layout.dtype.itemsize * sum(map(_span, self._forms().values()))

    def _forms(self) -> dict[str, _Form]:
        """Each tensor's shape and strides, with the present choices."""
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
    """The sizes to try for a letter, which end with the user's own.

    They keep its remainder, which decides whether rows are aligned.
    """
    if letter not in SIZES:
        return list(dict.fromkeys([3, *_doubling(6, own), own]))
    sizes = [size + own % 16 for size in SIZES[letter]] + [8 + own % 4]
    sizes += [size + own % 16 for size in _doubling(2 * SIZES[letter][0], own - 15)]
    return list(dict.fromkeys([*sizes, own]))


def _doubling(start: int, stop: int) -> list[int]:
    """start, 2 start, 4 start and so on, below ``stop``."""
    return [start << power for power in range(stop.bit_length()) if start << power < stop]


def _strides(model: Tensor, shape: list[int], gap: float | None) -> list[int]:
    """Strides for the shape: contiguous for no ``gap``, or else with the model's order and gaps."""
    own = model.stride()
    if gap == math.inf and shape == list(model.shape):
        return list(own)
    order = sorted(range(len(shape)), key=lambda dim: (gap is not None and own[dim], -dim))
    strides = [0] * len(shape)
    extent = own_extent = 1
    for dim in order:
        if own[dim] == 0 and (dim == 0 or gap is not None):
            continue
        if gap is not None and own[dim] != own_extent:
            extent = max(extent, int(min(own[dim], gap)))
            extent += (own[dim] - extent) % 16
        strides[dim] = extent
        extent *= shape[dim]
        own_extent = own[dim] * model.shape[dim]
    return strides


def _span(form: _Form) -> int:
    """The elements from a tensor's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(*form, strict=True))


def _amount_of_work(layout: shapes.Layout) -> int:
    """A measure of a pass's work: its phases or its pairs of points."""
    sizes = layout.sizes
    return sizes["T"] * (sizes.get("n", 0) + sizes["m"]) * sizes.get("D", sizes["m"])

"""Eager calls that are cheaper as other calls, mostly because their tasks share work.

An operator's ``rewriter`` may give a rewrite: a function that makes the call's results from other
operators, through which autograd then differentiates. Its ``info`` need only broadcast to the
call's tasks. Costs are counted in multiply-adds.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastvrf.engine.call import point_count
from fastvrf.engine.formulas import products_are_rounded
from fastvrf.engine.operator import Operator, Rewrite, Rewriter, RunOperator
from fastvrf.engine.options import Options
from fastvrf.engine.selection import least_workspace_on
from fastvrf.engine.shapes import BASES, DIMS, POINTS, Layout, Tensors

COSINE = 24  # one cosine
COPY = 32  # one number moved
CALL = 2e6  # the Python of one more call
TRANSFORM = 32  # one phase of HadamardDraws
NATIVE_TASK = 4000  # what the CPU's kernels spend on a task, however small
NATIVE_POINT = 400  # and on a point, whose features do not fill a vector
TORCH_FEATURE = 200  # one feature, through torch's several passes


def folding(**letters: str) -> Rewriter:
    """A rewriter for calls in which only one of these tensors has tasks.

    It makes one task of them, which is longer in that tensor's dimension of the given letter.
    """

    def rewriter(operator: Operator, tensors: Tensors, layout: Layout) -> Rewrite | None:
        if len(layout.own) != 1 or layout.own[0] not in letters:
            return None
        name = layout.own[0]
        letter = letters[name]
        output = operator.outputs[0]
        if output == "products" and "x2" not in tensors:  # x gives the columns too
            return None
        copied = [output] if DIMS[output][0] != letter else []
        if DIMS[name][0] != letter or not tensors[name].is_contiguous():
            copied.append(name)
        pays = folding_pays(layout, letter, copied)
        return partial(_folded, operator, layout, letter) if pays else None

    return rewriter


def folding_pays(layout: Layout, letter: str, copied: Sequence[str]) -> bool:
    """Whether doing the shared tensors' work only once is worth copies of these tensors."""
    sizes = layout.sizes
    shared = layout.shared
    work = system_cost(layout) if "ridge" in shared else 0
    if "D" in sizes:
        rows = sum(sizes[DIMS[name][0]] for name in POINTS if name in shared)
        work += rows * sizes["D"] * feature_cost(layout)
    if sizes[letter] < COPY:  # a task then takes longer to read them than to use them
        work += COPY * _numbers(layout, shared)
    held = sizes["T"] * _numbers(layout, copied)
    cost = CALL + COPY * held
    if letter == "C" and "ridge" in shared:
        if layout.device.type == "cpu":  # where one thread solves for all of a system's outputs
            idle = min(torch.get_num_threads(), sizes["T"]) - 1
            cost += idle * sizes["T"] * sizes["k"] ** 2 * sizes["C"]
        if sizes["k"] < sizes["n"]:  # the primal route cuts its weights along tasks alone
            held += 6 * sizes["T"] * sizes["F"] * sizes["C"]
    return (sizes["T"] - 1) * work > cost and fits(layout, held)


def formula_pays(tensors: Tensors, layout: Layout, options: Options) -> bool:
    """Whether plain torch beats the CPU's kernels, as it does on very few random features."""
    sizes = layout.sizes
    if "omega" not in tensors or TORCH_FEATURE * sizes["F"] > NATIVE_TASK + NATIVE_POINT:
        return False
    if options.backend is not None or layout.device.type != "cpu":
        return False
    if "mask" in tensors or options.jitter:  # with either, the formula is slow
        return False
    if products_are_rounded("cpu"):  # the formula would copy every tensor to float64
        return False
    differentiated = torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values())
    if differentiated and layout.dtype == torch.float32:  # autocast could round the backward pass
        return False
    points = point_count(layout)
    copied = sizes["D"] * sizes["d"] if "mean" in tensors else 0
    if any(name in layout.own for name in BASES):
        copied += _numbers(layout, [name for name in POINTS if name in layout.shared])
    saved = NATIVE_TASK + points * (NATIVE_POINT - TORCH_FEATURE * sizes["F"]) - COPY * copied
    calls = 8 if "y" in tensors else 1
    held = copied + points * (8 * sizes["F"] + sizes.get("C", 0))
    return sizes["T"] * saved > calls * CALL and fits(layout, sizes["T"] * held)


def feature_cost(layout: Layout) -> int:
    """The cost of one random feature of one point."""
    return COSINE + (TRANSFORM if "signs" in layout.shared else layout.sizes["d"])


def system_cost(layout: Layout) -> float:
    """The cost of one task's factor, and of the gram of its features if it has any."""
    sizes = layout.sizes
    return sizes["k"] ** 3 / 3 + sizes["n"] * sizes["k"] * sizes.get("F", 0) / 2


def fits(layout: Layout, numbers: int) -> bool:
    """Whether this many numbers take at most half of the smallest workspace for the device."""
    return numbers * layout.dtype.itemsize <= least_workspace_on(layout.device) // 2


def _numbers(layout: Layout, names: Sequence[str]) -> int:
    """How many numbers one task has in these tensors."""
    return sum(math.prod(layout.sizes[letter] for letter in DIMS[name]) for name in names)


def _folded(
    operator: Operator, layout: Layout, letter: str, tensors: Tensors, run: RunOperator
) -> list[Tensor]:
    """Run the operator with its tasks folded into this dimension, and unfold the results."""
    single = {}
    for name, tensor in tensors.items():
        shape = tensor.shape[tensor.dim() - len(DIMS[name]) :]
        if name in layout.own:
            axis = DIMS[name].index(letter)
            tensor = tensor.reshape(-1, *shape).movedim(0, axis).flatten(axis, axis + 1)
        elif tensor.shape != shape:
            tensor = tensor.reshape(shape)
        single[name] = tensor
    results = []
    for name, result in zip(operator.public, run(operator.name, single), strict=True):
        if letter in DIMS[name]:
            axis = DIMS[name].index(letter)
            result = result.unflatten(axis, (*layout.batch, -1))
            result = result.movedim(0, -2) if axis else result
        result = result.expand(layout.shapes[name]).contiguous()
        results.append(_NoView.apply(result) if result.requires_grad else result.detach())
    return results


class _NoView(torch.autograd.Function):
    """The same memory, but not a view, on which autograd forbids some changes in place."""

    @staticmethod
    def forward(ctx: Any, view: Tensor) -> Tensor:
        return view.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad

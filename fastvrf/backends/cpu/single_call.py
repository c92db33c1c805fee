"""A pass that needs no cutting, as one native call: see ``csrc/cpu/passes.h``.

Python between the kernels would cost as much as a small problem's arithmetic.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from fastvrf._cholesky import all_longer_than, needs_float64
from fastvrf.backends.cpu.features import is_fast
from fastvrf.engine.call import ROW_WORKSPACE, point_count, stacking_pays, sum_of_tasks
from fastvrf.engine.passes import Pass
from fastvrf.engine.shapes import Layout, Tensors, phases_of

OPERATORS = frozenset(  # those that the native code knows
    {
        "rff_features",
        "rff_gram",
        "rff_fit",
        "rff_predict",
        "rff_krr",
        "krr_solve",
        "krr_solve_ex",
        "krr_factor",
    }
)
SMALL_GRADIENT = 1 << 17  # numbers in all tasks' gradients of the bases: quicker than stacking


def run(
    kernels: Any, workspace: int, job: Pass, tensors: Mapping[str, Tensor]
) -> list[Tensor] | None:
    """The pass's results, or None if one native call within half the workspace cannot make them."""
    layout = job.layout
    room = workspace // 2 // (layout.sizes["T"] * layout.dtype.itemsize)  # numbers for each task
    if not _has_forward(tensors, layout, room):
        return None
    if job.backward:
        if not _has_backward(tensors, layout, room, job.names):
            return None
        gradients = _call_native(kernels, job, tensors, job.names)
        return [_in_shape_of_input(name, gradients[name], tensors, layout) for name in job.names]

    if "mask" in tensors and _has_padding_past_features(tensors, layout):
        return None
    names = job.names
    if job.later_gradients and _saves_phases(tensors, layout, room, job.later_gradients):
        names += phases_of(tensors)
    return list(_call_native(kernels, job, tensors, names).values())


def _has_forward(tensors: Mapping[str, Tensor], layout: Layout, room: int) -> bool:
    """Whether the native code takes this problem, and the temporaries of both its passes fit."""
    if len(layout.batch) > 1 or "sample_weight" in tensors:
        return False
    if "gram" in tensors:
        return True
    if "y" in tensors and needs_float64(tensors["x"], layout.sizes["F"]):
        return False
    return _temporaries(tensors, layout.sizes) <= room


def _has_backward(
    tensors: Mapping[str, Tensor], layout: Layout, room: int, needs: Collection[str]
) -> bool:
    """Whether the native code has these gradients, and is the faster way to them."""
    sizes = layout.sizes
    if "gram" in tensors or ("y" in tensors and sizes["k"] < sizes["n"]):
        return False  # a solve, or the primal route
    if "omega" not in needs:
        return True
    numbers = sizes["D"] * sizes["d"]
    if 3 * numbers + _temporaries(tensors, sizes) > room:
        return False
    return sizes["T"] * numbers <= SMALL_GRADIENT or not stacking_pays(layout)


def _has_padding_past_features(tensors: Mapping[str, Tensor], layout: Layout) -> bool:
    """Whether only its padding puts some task on the primal route: see ``ops/rff/padding.py``."""
    if "x" not in tensors or layout.sizes["F"] >= layout.sizes["n"]:
        return False
    return not all_longer_than(tensors["mask"], layout.sizes["F"])


def _saves_phases(
    tensors: Mapping[str, Tensor], layout: Layout, room: int, needs: Collection[str]
) -> bool:
    """Whether to keep the phases for these gradients. Hadamard draws make theirs again faster."""
    if "omega" not in tensors or not _has_backward(tensors, layout, room, needs):
        return False
    return point_count(layout) * layout.sizes["D"] <= room


def _temporaries(tensors: Mapping[str, Tensor], sizes: Mapping[str, int]) -> int:
    """The numbers that one task takes in either pass, beside the gradient of its bases."""
    n, m, d = sizes.get("n", 0), sizes["m"], sizes["d"]
    outputs = sizes.get("C", 0)
    numbers = sizes["F"] * (2 * n + 5 * outputs + 2) + (n + m) * (d + ROW_WORKSPACE)
    numbers += 2 * m * sizes["F"] if "x2" in tensors else n * n
    if "mask" in tensors:
        numbers += n * (d + outputs)
    return numbers


def _call_native(
    kernels: Any, job: Pass, tensors: Mapping[str, Tensor], names: Collection[str]
) -> Tensors:
    """Allocate the named results, each with all the tasks, and have the native code fill them."""
    layout = job.layout
    options = job.options
    new = next(iter(tensors.values())).new_empty
    results = {}
    for name in names:
        if name == "omega":  # with the bases last, as the kernels write it
            results[name] = new(*layout.batch, layout.sizes["d"], layout.sizes["D"]).mT
        elif name == "info":
            results[name] = new(layout.shapes[name], dtype=torch.int32)
        else:
            results[name] = new(layout.shapes[name])
    width = layout.sizes.get("d", 0)
    kernels.whole_pass(
        layout.sizes["T"],
        tensors,
        results,
        job.backward,
        options.scale_for(layout),
        options.activation,
        is_fast(kernels, options.precision, layout.dtype, width, options.activation),
        options.jitter,
        torch.get_num_threads(),
    )
    return results


def _in_shape_of_input(
    name: str, gradient: Tensor, tensors: Mapping[str, Tensor], layout: Layout
) -> Tensor:
    """Each task's gradient of an input, summed over the tasks that share that input."""
    shape = tensors[name].shape
    if gradient.shape == shape:
        return gradient
    if name == "omega" and layout.sizes["T"] > 1:
        return sum_of_tasks(gradient).view(shape)
    return gradient.sum_to_size(shape)

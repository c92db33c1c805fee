"""A pass whose tasks need no cutting, as one native call for each group: see ``csrc/cpu/passes.h``.

Python between the kernels would cost as much as a small problem's arithmetic.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from fastvrf._cholesky import all_longer_than, needs_float64
from fastvrf.backends.cpu.features import is_fast
from fastvrf.engine.call import ROW_WORKSPACE, point_count, stacking_pays, sum_of_tasks
from fastvrf.engine.chunking import chunks
from fastvrf.engine.passes import Pass
from fastvrf.engine.shapes import DIMS, Layout, Tensors, phases_of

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
NARROW_WEIGHTS = 8  # outputs of a fit that are staged; more are written where they belong


def run(backend: Any, job: Pass, tensors: Mapping[str, Tensor]) -> list[Tensor] | None:
    """The pass's results, or None if the native code cannot make them in half the workspace."""
    layout = job.layout
    gradients = job.names if job.backward else ()
    if not _is_native(tensors, layout, gradients):
        return None
    room = backend.workspace // 2 // layout.dtype.itemsize
    each = _temporaries(tensors, layout.sizes, gradients)
    if each > room:
        return None
    if each * layout.sizes["T"] > room:
        group_room = backend.chunk_bytes() // layout.dtype.itemsize
        groups = chunks(layout.sizes["T"], room=group_room, each=each)
        return _run_groups(backend.kernels, job, tensors, groups)

    names = job.names
    if job.later_gradients and _saves_phases(tensors, layout, room, job.later_gradients):
        names += phases_of(tensors)
    results = _allocate(tensors, layout, names)
    _call_native(backend.kernels, job, layout.sizes["T"], tensors, results)
    if not job.backward:
        return list(results.values())
    return [_in_shape_of(tensors[name], gradient) for name, gradient in results.items()]


def _run_groups(
    kernels: Any, job: Pass, tensors: Mapping[str, Tensor], groups: list[slice]
) -> list[Tensor]:
    """Each group fills its own tasks' results, and adds to the gradients of what tasks share."""
    layout = job.layout
    shared = [name for name in job.names if job.backward and name in layout.shared]
    own = _allocate(tensors, layout, [name for name in job.names if name not in shared])
    sums: Tensors = {}
    for group in groups:
        tasks = group.stop - group.start
        terms = _allocate(tensors, layout, shared, tasks)
        _call_native(kernels, job, tasks, _window(tensors, group), _window(own, group) | terms)
        for name, term in terms.items():
            total = _in_shape_of(tensors[name], term)
            sums[name] = sums[name].add_(total) if name in sums else total
    return [sums[name] if name in sums else own[name] for name in job.names]


def _window(tensors: Mapping[str, Tensor], group: slice) -> Tensors:
    """A group's part of each tensor that has tasks, and the whole of the others."""
    return {
        name: tensor[group] if tensor.dim() > len(DIMS[name]) and len(tensor) > 1 else tensor
        for name, tensor in tensors.items()
    }


def _is_native(tensors: Mapping[str, Tensor], layout: Layout, gradients: Collection[str]) -> bool:
    """Whether the native code has this pass, and is the faster way to any ``gradients``."""
    sizes = layout.sizes
    if len(layout.batch) > 1 or "sample_weight" in tensors:
        return False
    if "gram" in tensors:
        return "logdet.grad" not in tensors and "factor.grad" not in tensors
    if "y" in tensors and sizes["F"] < sizes["n"]:  # the primal route
        if gradients or needs_float64(tensors["x"], sizes["F"]):
            return False
        # Only padding puts some tasks on that route: see ops/rff/padding.py.
        return "mask" not in tensors or all_longer_than(tensors["mask"], sizes["F"])
    if "omega" in gradients and sizes["T"] * sizes["D"] * sizes["d"] > SMALL_GRADIENT:
        return not stacking_pays(layout)
    return True


def _saves_phases(
    tensors: Mapping[str, Tensor], layout: Layout, room: int, gradients: Collection[str]
) -> bool:
    """Whether to keep the phases for these gradients. Hadamard draws make theirs again faster."""
    if "omega" not in tensors or not _is_native(tensors, layout, gradients):
        return False
    sizes = layout.sizes
    if _temporaries(tensors, sizes, gradients) > room:
        return False
    return sizes["T"] * point_count(layout) * sizes["D"] <= room


def _temporaries(
    tensors: Mapping[str, Tensor], sizes: Mapping[str, int], gradients: Collection[str]
) -> int:
    """The numbers that one task takes in the forward pass or, with ``gradients``, the backward."""
    n, outputs = sizes.get("n", 0), sizes.get("C", 0)
    if "gram" in tensors:
        return 2 * n * n + n * outputs if gradients else 0
    m, d = sizes["m"], sizes["d"]
    if gradients:
        weights = 5 * outputs
    elif "query" in tensors or sizes["F"] < n:
        weights = outputs
    else:
        weights = min(outputs, NARROW_WEIGHTS)
    numbers = sizes["F"] * (2 * n + weights + 2) + n * outputs + (n + m) * (d + ROW_WORKSPACE)
    numbers += 2 * m * sizes["F"] if "x2" in tensors else n * n
    if "mask" in tensors:
        numbers += n * (d + outputs)
    if "omega" in gradients:
        numbers += 3 * sizes["D"] * d
    return numbers


def _allocate(
    tensors: Mapping[str, Tensor], layout: Layout, names: Collection[str], tasks: int | None = None
) -> Tensors:
    """The named results, uninitialized, for so many tasks or for all."""
    new = next(iter(tensors.values())).new_empty
    results = {}
    for name in names:
        shape = layout.shapes[name] if tasks is None else (tasks, *layout.shapes[name][1:])
        if name == "omega":  # with the bases last, as the kernels write it
            results[name] = new(*shape[:-2], shape[-1], shape[-2]).mT
        elif name == "info":
            results[name] = new(shape, dtype=torch.int32)
        else:
            results[name] = new(shape)
    return results


def _call_native(
    kernels: Any, job: Pass, tasks: int, tensors: Mapping[str, Tensor], results: Tensors
) -> None:
    """Have the native code fill the results."""
    layout = job.layout
    options = job.options
    width = layout.sizes.get("d", 0)
    kernels.whole_pass(
        tasks,
        tensors,
        results,
        job.backward,
        options.scale_for(layout),
        options.activation,
        is_fast(kernels, options.precision, layout.dtype, width, options.activation),
        options.jitter,
        torch.get_num_threads(),
    )


def _in_shape_of(tensor: Tensor, gradients: Tensor) -> Tensor:
    """Each task's gradient of a tensor, summed over the tasks if they share it."""
    if gradients.shape == tensor.shape:
        return gradients
    if len(gradients) > 1:
        gradients = sum_of_tasks(gradients)
    return gradients.view(tensor.shape)

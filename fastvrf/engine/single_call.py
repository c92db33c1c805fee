"""On the CPU, a pass that needs no cutting is one native call: see ``csrc/cpu/passes.h``.

Each function gives the totals by name, or None where ``Call`` has to do the work.
"""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from fastvrf._cholesky import all_longer_than, needs_float64
from fastvrf.backends import BACKENDS
from fastvrf.backends.cpu import CpuBackend
from fastvrf.engine.chunking import (
    ROW_WORKSPACE,
    Options,
    point_count,
    stacking_pays,
    sum_of_tasks,
)
from fastvrf.engine.shapes import POINTS, Layout

Tensors = Mapping[str, Tensor]
OPERATORS = frozenset(["rff_features", "rff_gram", "rff_fit", "rff_predict", "rff_krr"])
OPERATORS |= {"krr_solve", "krr_solve_ex", "krr_factor"}
SMALL_GRADIENT = 1 << 17  # numbers in all tasks' gradients of the bases: quicker than stacking


def forward(
    tensors: Tensors,
    options: Options,
    layout: Layout,
    results: tuple[str, ...],
    gradients: Collection[str],
) -> dict[str, Tensor] | None:
    """If ``gradients`` will be asked for, adds the phases when they fit in half the workspace.

    Those of ``HadamardDraws`` take longer to store than to compute again.
    """
    backend = _backend(tensors, options, layout)
    if backend is None:
        return None
    sizes = layout.sizes
    masked_primal = "mask" in tensors and "x" in tensors and sizes["F"] < sizes["n"]
    if masked_primal and not all_longer_than(tensors["mask"], sizes["F"]):
        return None  # see rff/padding.py
    saves = gradients and "omega" in tensors and _has_backward(backend, tensors, layout, gradients)
    if saves and _fits(backend, layout, point_count(layout) * layout.sizes["D"]):
        results += tuple([f"{name}.phases" for name in POINTS if name in tensors])
    return _run(backend, tensors, options, layout, results, backward=False)


def backward(
    tensors: Tensors, options: Options, layout: Layout, needs: Collection[str]
) -> dict[str, Tensor] | None:
    backend = _backend(tensors, options, layout)
    if backend is None or not _has_backward(backend, tensors, layout, needs):
        return None
    totals = _run(backend, tensors, options, layout, needs, backward=True)
    if "omega" in totals and "omega" in layout.shared and layout.sizes["T"] > 1:
        totals["omega"] = sum_of_tasks(totals["omega"]).view(tensors["omega"].shape)
    return totals


def _has_backward(
    backend: CpuBackend, tensors: Tensors, layout: Layout, needs: Collection[str]
) -> bool:
    if "gram" in tensors or ("y" in tensors and layout.sizes["k"] < layout.sizes["n"]):
        return False  # a solve, or the primal route
    if "omega" not in needs:
        return True
    numbers = layout.sizes["D"] * layout.sizes["d"]
    small = layout.sizes["T"] * numbers <= SMALL_GRADIENT
    fits = _fits(backend, layout, 3 * numbers + _temporaries(tensors, layout.sizes))
    return fits and (small or not stacking_pays(layout))


def _backend(tensors: Tensors, options: Options, layout: Layout) -> CpuBackend | None:
    """The backend, if it has whole passes and both of this problem's fit in half its workspace."""
    backend, sizes = BACKENDS[options.backend], layout.sizes
    if not isinstance(backend, CpuBackend) or len(layout.batch) > 1 or "sample_weight" in tensors:
        return None
    if "gram" in tensors:
        return backend
    if "y" in tensors and needs_float64(tensors["x"], sizes["F"]):
        return None
    return backend if _fits(backend, layout, _temporaries(tensors, sizes)) else None


def _temporaries(tensors: Tensors, sizes: Mapping[str, int]) -> int:
    """The numbers that one task takes in either pass, beside the gradient of its bases."""
    n, m, d, outputs = sizes.get("n", 0), sizes["m"], sizes["d"], sizes.get("C", 0)
    numbers = sizes["F"] * (2 * n + 5 * outputs + 2) + (n + m) * (d + ROW_WORKSPACE)
    numbers += 2 * m * sizes["F"] if "x2" in tensors else n * n
    return numbers + n * (d + outputs) * ("mask" in tensors)


def _fits(backend: CpuBackend, layout: Layout, numbers: int) -> bool:
    """Whether this many for each task take half the workspace at most."""
    return layout.sizes["T"] * numbers * layout.dtype.itemsize <= backend.workspace // 2


def _run(
    backend: CpuBackend,
    tensors: Tensors,
    options: Options,
    layout: Layout,
    names: Collection[str],
    backward: bool,
) -> dict[str, Tensor]:
    new, shapes = next(iter(tensors.values())).new_empty, layout.shapes
    totals = {}
    for name in names:
        if name == "omega":  # with the bases last, as the kernels write it
            totals[name] = new(*layout.batch, layout.sizes["d"], layout.sizes["D"]).mT
        else:
            totals[name] = (
                new(shapes[name], dtype=torch.int32) if name == "info" else new(shapes[name])
            )
    settings = options.scale_for(layout), options.activation, options.jitter
    backend.whole_pass(layout.sizes["T"], tensors, totals, backward, *settings)
    return totals

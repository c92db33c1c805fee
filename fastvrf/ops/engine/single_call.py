"""On the CPU, a pass that needs no cutting is one native call: see ``csrc/cpu/passes.h``.

Each function gives the totals by name, or None where ``Call`` has to do the work.
"""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from fastvrf.backends import BACKENDS
from fastvrf.backends.cpu import LAPACK_FROM, CpuBackend
from fastvrf.ops.engine.chunking import ROW_WORKSPACE, Options
from fastvrf.ops.engine.shapes import Layout

Tensors = Mapping[str, Tensor]
OPERATORS = frozenset(
    ["rff_features", "rff_gram", "krr_solve", "krr_solve_ex", "rff_fit", "rff_predict", "rff_krr"]
)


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
    if gradients and "omega" in tensors and _has_backward(tensors, gradients):
        sizes, points = layout.sizes, [name for name in ("x", "query") if name in tensors]
        rows = sum([tensors[name].shape[-2] for name in points])
        if sizes["T"] * rows * sizes["D"] * layout.dtype.itemsize <= backend.workspace // 2:
            results += tuple([f"{name}.phases" for name in points])
    return _run(backend, tensors, options, layout, results, backward=False)


def backward(
    tensors: Tensors, options: Options, layout: Layout, needs: Collection[str]
) -> dict[str, Tensor] | None:
    backend = _backend(tensors, options, layout) if _has_backward(tensors, needs) else None
    if backend is None:
        return None
    return _run(backend, tensors, options, layout, needs, backward=True)


def _has_backward(tensors: Tensors, needs: Collection[str]) -> bool:
    return "gram" not in tensors and "omega" not in needs and "bias" not in needs


def _backend(tensors: Tensors, options: Options, layout: Layout) -> CpuBackend | None:
    """The back end, if it has whole passes and both of this problem's fit in half its workspace."""
    backend, sizes = BACKENDS[options.backend], layout.sizes
    if not isinstance(backend, CpuBackend) or len(layout.batch) > 1:
        return None
    n = sizes.get("n", 0)
    if "mask" in tensors or "x2" in tensors or n >= LAPACK_FROM:
        return None
    if "gram" in tensors:
        return backend
    if "y" in tensors and n > sizes["D"]:  # the primal route
        return None
    numbers = sizes["D"] * (2 * n + 5 * sizes.get("C", 0)) + n * n
    numbers += (n + sizes["m"]) * (sizes["d"] + ROW_WORKSPACE)
    fits = sizes["T"] * numbers * layout.dtype.itemsize <= backend.workspace // 2
    return backend if fits else None


def _run(
    backend: CpuBackend,
    tensors: Tensors,
    options: Options,
    layout: Layout,
    names: Collection[str],
    backward: bool,
) -> dict[str, Tensor]:
    new, shapes = next(iter(tensors.values())).new_empty, layout.shapes
    totals = {
        name: new(shapes[name], dtype=torch.int32) if name == "info" else new(shapes[name])
        for name in names
    }
    scale = options.scale_for(layout)
    backend.whole_pass(layout.sizes["T"], tensors, totals, backward, scale, options.jitter)
    return totals

"""The rewrite for points that are far wider than their random features are many.

The phases x ωᵀ are then the smaller matrix. They are taken first, by one product, and the operator
runs on them as its points, with the identity as its frequencies.
"""

from functools import partial

import torch
from torch import Tensor

from fastvrf.engine import rewrites
from fastvrf.engine.call import point_count
from fastvrf.engine.operator import Operator, Rewrite, RunOperator
from fastvrf.engine.shapes import POINTS, Layout, Tensors

COORDINATE = 4  # the cost of one number of a point, in the CPU's copies and padded products
PHASE = 64  # and of one phase that is stored, and multiplied by the identity
_FREQUENCIES = ("omega", "mean", "std")


def rewriter(operator: Operator, tensors: Tensors, layout: Layout) -> Rewrite | None:
    """The rewrite, if it is cheaper on a CPU."""
    if "omega" not in tensors:
        return None
    tasks, width, bases = layout.sizes["T"], layout.sizes["d"], layout.sizes["D"]
    saved = COORDINATE * width - PHASE * bases - rewrites.NATIVE_POINT  # for each point
    if saved <= 0 or layout.device.type != "cpu":
        return None
    learns_frequencies = any(
        tensors[name].requires_grad for name in _FREQUENCIES if name in tensors
    )
    if learns_frequencies and "mask" in tensors:  # padding may be NaN, and would reach the gradient
        return None
    points = point_count(layout)
    built = bases * width if "mean" in tensors else 0
    pays = tasks * (points * saved - COORDINATE * built) > 2 * rewrites.CALL
    if pays and rewrites.fits(layout, 2 * tasks * (points * bases + built)):
        return partial(_on_phases, operator)
    return None


def _on_phases(operator: Operator, tensors: Tensors, run: RunOperator) -> list[Tensor]:
    """Run the operator on the phases of its points."""
    omega = tensors["omega"]
    if "mean" in tensors:
        omega = tensors["mean"][..., None, :] + tensors["std"][..., None, :] * omega
    narrow = {name: tensor for name, tensor in tensors.items() if name not in ("mean", "std")}
    narrow["omega"] = torch.eye(omega.shape[-2], dtype=omega.dtype, device=omega.device)
    for name in POINTS:
        if name in tensors:
            [narrow[name]] = run("gram_linear", {"x": tensors[name], "x2": omega})
    return list(run(operator.name, narrow))

"""A ridge system's Cholesky factor as a value, for solves that use it again."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced, mapped_levels, only_vmap_is_active
from fastvrf.engine.autograd import apply
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.solve import FACTOR
from fastvrf.ops.triangular import substitute

# From both of these on, a CPU is faster to solve apart from factoring.
MANY_POINTS = 2048
MANY_OUTPUTS = 64


class Factored(NamedTuple):
    """A = L Lᵀ. All but ``alpha`` have the system's own tasks, and not those of y."""

    alpha: Tensor  # A⁻¹ y
    logdet: Tensor
    factor: Tensor  # L
    info: Tensor
    jitter: Tensor


def factored(gram: Tensor, y: Tensor, system: Tensors, options: Options) -> Factored:
    """Factor A = gram + ridge W⁻¹, and solve for y.

    ``system`` holds the ridge, and any mask and weights. All may broadcast with the gram.
    """
    mask = system.get("mask")
    if system["ridge"].dim() or mask is not None:  # any weights have the mask's tasks
        of_mask = () if mask is None else mask.shape[:-1]
        tasks = torch.broadcast_shapes(gram.shape[:-2], system["ridge"].shape, of_mask)
        gram = gram.expand(*tasks, -1, -1)
    apart = _solves_apart(gram, y, system)
    tensors = {"gram": gram, "y": gram.new_zeros(gram.shape[-1], 1) if apart else y} | system
    result = Factored(*apply(FACTOR, tensors, options, all_results=True))
    if apart:
        return result._replace(alpha=substitute(result.factor, y, mask, options))
    return result


def _solves_apart(gram: Tensor, y: Tensor, system: Tensors) -> bool:
    """Whether to solve after factoring: y has tasks that the gram lacks, or is large on a CPU."""
    if only_vmap_is_active() and mapped_levels(y) - mapped_levels(gram, *system.values()):
        return True
    if y.dim() > gram.dim():
        return True
    for of_y, of_gram in zip(y.shape[-3::-1], gram.shape[-3::-1], strict=False):
        if of_gram == 1 and of_y != 1:
            return True
    if is_traced() or not gram.is_cpu:
        return False
    return y.shape[-2] >= MANY_POINTS and y.shape[-1] >= MANY_OUTPUTS

"""Ridge regression on many rows where there is no float64: z = Q R keeps what zᵀ z rounds away."""

import torch
from torch import Tensor

from fastvrf.engine.call import Call
from fastvrf.engine.interface import Solution


def solve_by_qr(call: Call) -> Solution:
    """(zᵀ z + ridge I)⁻¹ zᵀ y, streaming over the rows.

    A task that is not finite, or whose ridge is lost in the rounding of z itself, is left to the
    usual solver to fail or retry.
    """
    features, outputs = call.size("F"), call.size("C")
    ridge = call["ridge"]
    z = call["y"].new_zeros(call.size("T"), features, features)
    y = call["y"].new_zeros(call.size("T"), features, outputs)
    for part in call.cut("n", 4 * features + 2 * outputs + call.size("d")):
        more = part.features("x").dense(), part["y"]
        z, y = _add_rows(call, z, y, *map(part.weighted_rows, more))
        del more
    usual = call.backend.solve(
        call.inner(z.mT), call.inner(z.mT, y.mT), ridge, None, call.options.jitter, keep_factor=True
    )
    root = torch.diag_embed(ridge.sqrt()[:, None].expand(-1, features))
    z, y = _add_rows(call, z, y, root, torch.zeros_like(y))
    pivots = z.diagonal(dim1=1, dim2=2)
    ours = Solution(
        alpha=torch.linalg.solve_triangular(z, y, upper=True),
        logdet=2 * pivots.abs().log().sum(1),
        info=torch.zeros_like(usual.info),
        jitter=torch.zeros_like(usual.jitter),
        factor=z.mT * pivots.sign()[:, None],
    )
    rounding = torch.finfo(z.dtype).eps * pivots.abs().amax(1)
    safe = (ridge.sqrt() > rounding) & ours.logdet.isfinite()
    return Solution._make(
        torch.where(safe.view(-1, *[1] * (own.ndim - 1)), own, other)
        for own, other in zip(ours, usual, strict=True)
        if own is not None and other is not None  # neither is, since the factor was kept
    )


def _add_rows(
    call: Call, z: Tensor, y: Tensor, more_z: Tensor, more_y: Tensor
) -> tuple[Tensor, Tensor]:
    """A new triangle and targets, with the zᵀ z and zᵀ y of the old and of these further rows."""
    q, triangle = torch.linalg.qr(torch.cat([z, more_z], 1))
    return triangle, call.inner(q.mT, torch.cat([y, more_y], 1).mT)

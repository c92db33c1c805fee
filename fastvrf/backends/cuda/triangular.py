"""Triangular solves by ``torch.linalg``, at float32's accuracy even where TF32 is allowed.

The route depends on torch's TF32 flag, so that flag is a part of every replay's key.
"""

import torch
from torch import Tensor

from fastvrf.backends.torch import TorchBackend, products
from fastvrf.engine.chunking import chunks

FAST_FLOAT64 = ((8, 0), (9, 0), (10, 0))  # compute capabilities; others have 1/64 of the rate
# Up to this many unknowns, slow float64 costs less than the launches of a refinement.
FEW_UNKNOWNS = 1 << 20
PANEL_BYTES = 1 << 27  # of a triangle's rows in float64


def solve_triangular(triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
    """triangle⁻¹ y, for ``[T, n, n]`` and ``[T, n, C]``."""
    if products.kept_bits(y) is None:
        return torch.linalg.solve_triangular(triangle, y, upper=upper)
    if y.numel() > FEW_UNKNOWNS and has_slow_float64(y.device):
        return TorchBackend().solve_triangular(triangle, y, upper)
    return _in_float64(triangle, y, upper).to(y.dtype)


def substitute(factor: Tensor, y: Tensor) -> Tensor:
    """(L Lᵀ)⁻¹ y."""
    return solve_triangular(factor.mT, solve_triangular(factor, y, upper=False), upper=True)


def has_slow_float64(device: torch.device) -> bool:
    """Whether the device is a card on which float64 is far slower than float32."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) not in FAST_FLOAT64


def _in_float64(triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
    """Solve a panel of rows at a time, so that a huge triangle is never copied whole."""
    tasks, n, _ = y.shape
    panels = chunks(n, room=PANEL_BYTES, each=8 * tasks * n, even=False)
    solution = y.double()
    if len(panels) == 1:
        return torch.linalg.solve_triangular(triangle.double(), solution, upper=upper)
    for rows in reversed(panels) if upper else panels:
        known = slice(rows.stop, n) if upper else slice(0, rows.start)
        rest = solution[:, rows] - triangle[:, rows, known].double() @ solution[:, known]
        corner = triangle[:, rows, rows].double()
        solution[:, rows] = torch.linalg.solve_triangular(corner, rest, upper=upper)
    return solution

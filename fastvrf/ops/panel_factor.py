"""A ridge regression's Cholesky factor that takes more rows, in time k D² for k of them.

The lower triangle L is held as panels: runs of its columns, each from the diagonal down. A whole
square factor is one panel. Nothing here writes into a panel, so graphs and threads may share them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.engine.options import Options
from fastvrf.ops.products import inner
from fastvrf.ops.reflections import PANEL_WIDTH, Reflection, reflection_of
from fastvrf.ops.triangular import solve_triangular

Panels = Sequence[Tensor]


def solve_lower(panels: Panels, y: Tensor, options: Options) -> Tensor:
    """Return L⁻¹ y, which is differentiable in y."""
    if len(panels) == 1:
        return solve_triangular(panels[0], y, options)
    solved = []
    for panel in panels:
        width = panel.shape[1]
        solved.append(solve_triangular(panel[:width], y[:width], options))
        y = y[width:] - inner(panel[width:], solved[-1].T, options)
    return torch.cat(solved)


def solve_upper(panels: Panels, y: Tensor, options: Options) -> Tensor:
    """Return L⁻ᵀ y."""
    solved = y.clone()
    for panel in reversed(panels):
        width = panel.shape[1]
        rows = solved[-len(panel) :]
        rows[:width] -= inner(panel[width:].T, rows[width:].T, options)
        rows[:width] = solve_triangular(panel[:width], rows[:width], options, transposed=True)
    return solved


def solve_vector(panels: Panels, vector: Tensor) -> Tensor:
    """Return (L Lᵀ)⁻¹ times one float64 vector, at the speed of reading L twice."""
    solve = torch.linalg.solve_triangular
    solved = vector.clone()
    for panel in panels:
        corner, below = panel.tensor_split([panel.shape[1]])
        own, later = solved[-len(panel) :].tensor_split([len(corner)])
        own.copy_(solve(corner, own[:, None], upper=False)[:, 0])
        later -= below.mv(own)
    for panel in reversed(panels):
        corner, below = panel.tensor_split([panel.shape[1]])
        own, later = solved[-len(panel) :].tensor_split([len(corner)])
        own -= below.T.mv(later)
        own.copy_(solve(corner.T, own[:, None], upper=True)[:, 0])
    return solved


def multiply_upper(panels: Panels, y: Tensor, options: Options) -> Tensor:
    """Return Lᵀ y."""
    return torch.cat([inner(panel.T, y[-len(panel) :].T, options) for panel in _narrowed(panels)])


def add_rows(
    panels: list[Tensor], whitened: Tensor, z: Tensor, y: Tensor, options: Options
) -> Tensor:
    """Add rows to the least-squares problem Lᵀ W ≈ whitened, and make it triangular again.

    That is a QR decomposition of Lᵀ on top of z. Being orthogonal, it magnifies no rounding.

    Args:
        panels: of L, where L Lᵀ = ZᵀZ + ridge I for the earlier rows Z. The list gets new panels
            one by one, so that each can take the memory of one that nothing else holds.
        whitened: L⁻¹ ZᵀY, ``[D, C]``.
        z: the new rows' features, ``[k, D]``. The large products are in their dtype. Float32 acts
            as a rounding of these rows, and leaves the factor in float64.
        y: their targets, ``[k, any C]``. The narrower of the two is padded with 0.
        options: of the products.

    Returns:
        The whitened targets of all the rows. L's diagonal may have either sign.
    """
    outputs = max(whitened.shape[1], y.shape[1])
    whitened = F.pad(whitened, (0, outputs - whitened.shape[1]))  # a copy, even of the same width
    features_left = z.T.clone(memory_format=torch.contiguous_format)
    targets_left = F.pad(y.T, (0, 0, 0, outputs - y.shape[1]))
    panels[:] = _narrowed(panels)
    for index, panel in enumerate(panels):
        width = panel.shape[1]
        stacked = torch.cat([panel[:width].T, features_left[:width].T.to(panel.dtype)])
        reflection = reflection_of(stacked, options)
        features_left = features_left[width:]
        new_panel = panel.clone(memory_format=torch.contiguous_format)
        new_panel[:width] = reflection.triangle.T
        _reflect(new_panel[width:], features_left, reflection, options)
        _reflect(whitened[-len(panel) :][:width].T, targets_left, reflection, options)
        panels[index] = new_panel
    return whitened


def _reflect(old: Tensor, new: Tensor, reflection: Reflection, options: Options) -> None:
    """Multiply [old, new] by Q in place. V begins with I, since the old rows were triangular."""
    vectors = reflection.vectors[old.shape[1] :].to(new.dtype)
    along = inner(new, vectors.T, options).to(old.dtype).add_(old)
    change = inner(along, reflection.mixing.T, options)
    old -= change
    new -= inner(change.to(new.dtype), vectors, options)


def _narrowed(panels: Panels) -> Panels:
    """Return views of the panels, cut to at most ``PANEL_WIDTH`` columns."""
    return [
        panel[start:, start : start + PANEL_WIDTH]
        for panel in panels
        for start in range(0, panel.shape[1], PANEL_WIDTH)
    ]

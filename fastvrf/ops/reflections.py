"""The QR decomposition of a narrow matrix, in the form that applies Q by matrix products."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.engine.options import Options
from fastvrf.ops.products import inner

PANEL_WIDTH = 128  # columns that are reflected together: enough for a product at full speed


class Reflection(NamedTuple):
    """Q = I − V T Vᵀ, a product of Householder reflections (Schreiber and Van Loan 1989)."""

    vectors: Tensor  # V, [m, b]; lower triangular, with ones on its diagonal
    mixing: Tensor  # T, [b, b]
    triangle: Tensor  # R, [b, columns]; the rows of Qᵀ panel that are not 0


def reflection_of(panel: Tensor, options: Options) -> Reflection:
    """Decompose a matrix ``[m, columns]`` as Q R, by b = min(m, columns) reflections."""
    packed, scales = torch.geqrf(panel)
    count = len(scales)
    vectors = packed[:, :count].tril(-1)
    vectors.diagonal().fill_(1)
    overlaps = scales[:, None] * inner(vectors.T, None, options)
    mixing = torch.linalg.solve_triangular(overlaps, scales.diag(), upper=True, unitriangular=True)
    return Reflection(vectors, mixing, packed[:count].triu())

"""The former home of what ``cholesky.py``, ``triangular.py`` and ``engine/options.py`` hold."""

from fastvrf.engine.options import Options as Solving
from fastvrf.ops.cholesky import Factored, factored
from fastvrf.ops.triangular import solve_triangular

__all__ = ["Factored", "Solving", "factored", "solve_triangular"]

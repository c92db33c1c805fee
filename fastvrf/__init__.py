"""Fast kernel methods for few-shot learning."""

from fastvrf import (
    _as_command,  # noqa: F401  (before anything imports torch)
    _checkout,  # noqa: F401  (before anything imports the kernels)
    _legacy,  # noqa: F401  (keeps old pickles loading)
    backends,  # noqa: F401  (enters them in the engine's table)
    covariances,
    nn,
    reference,
)
from fastvrf._bases import GaussianBases, HadamardDraws
from fastvrf.ops.exact.gp import gp_fit, gp_log_marginal, gp_predict
from fastvrf.ops.exact.gram import gram
from fastvrf.ops.exact.matmul import gram_matmul
from fastvrf.ops.exact.optimize.gp import gp_optimize
from fastvrf.ops.path import krr_path
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.gram import rff_gram
from fastvrf.ops.rff.predict import rff_predict
from fastvrf.ops.rff.ridge import rff_fit, rff_krr
from fastvrf.ops.solve import krr_solve, krr_solve_ex

__version__ = "0.2.0"  # pyproject.toml and csrc/recipes.py read it

__all__ = [
    "GaussianBases",
    "HadamardDraws",
    "covariances",
    "gp_fit",
    "gp_log_marginal",
    "gp_optimize",
    "gp_predict",
    "gram",
    "gram_matmul",
    "krr_path",
    "krr_solve",
    "krr_solve_ex",
    "nn",
    "reference",
    "rff_features",
    "rff_fit",
    "rff_gram",
    "rff_krr",
    "rff_predict",
]

"""Fast kernel methods for few-shot learning."""

from fastvrf import covariances, nn, reference
from fastvrf._bases import GaussianBases
from fastvrf.ops.exact import gram
from fastvrf.ops.features import rff_features
from fastvrf.ops.fit import rff_fit, rff_krr
from fastvrf.ops.gp import gp_log_marginal, gp_predict
from fastvrf.ops.gram import rff_gram
from fastvrf.ops.predict import rff_predict
from fastvrf.ops.solve import krr_solve, krr_solve_ex

__all__ = [
    "GaussianBases",
    "covariances",
    "gp_log_marginal",
    "gp_predict",
    "gram",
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

"""scikit-learn estimators: two for a few examples, and three drop-ins for scikit-learn's own.

Only the names in ``__all__`` are public.
"""

from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.gaussian_process import GaussianProcessRegressor
from fastvrf.estimators.kernel_ridge import KernelRidge
from fastvrf.estimators.loading import load
from fastvrf.estimators.rbf_sampler import RBFSampler
from fastvrf.estimators.regressor import FewShotRegressor

__all__ = [
    "FewShotClassifier",
    "FewShotRegressor",
    "GaussianProcessRegressor",
    "KernelRidge",
    "RBFSampler",
    "load",
]

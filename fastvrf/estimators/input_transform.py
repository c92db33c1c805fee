"""From features to the points that a kernel function takes: a scaling, and then a warp."""

from typing import NamedTuple

from torch import Tensor

from fastvrf.estimators.feature_scaling import Scaling
from fastvrf.estimators.hyperparameters import LINEAR, Hyperparameters
from fastvrf.estimators.support_set import SupportSet
from fastvrf.estimators.warps import Warp, fit_warp


class InputTransform(NamedTuple):
    """Calling it turns features ``[m, d]`` into scaled and warped points ``[m, d']``."""

    scaling: Scaling
    warp: Warp

    def __call__(self, features: Tensor) -> Tensor:
        return self.warp(self.scaling(features))


def fit_input_transform(
    hyperparameters: Hyperparameters, support: SupportSet, sample: SupportSet | None = None
) -> InputTransform:
    """Fit the scaling to the support set, and the warp to it or to a ``sample`` of it."""
    scaling = hyperparameters.scaling_for(support)
    points = support.points if sample is None else sample.points
    is_linear = hyperparameters.covariance == LINEAR
    warp = fit_warp(
        hyperparameters.warp, hyperparameters.warped, scaling(points), centers=is_linear
    )
    return InputTransform(scaling, warp)

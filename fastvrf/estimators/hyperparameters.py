"""The hyperparameters of the estimators' Gaussian process, and those that a user has fixed."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor

from fastvrf.covariances import RBF, Covariance, Linear, Matern
from fastvrf.estimators.feature_scaling import SCALINGS, Scaling, fit_scaling
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.support_set import SupportSet

MATERN_1_5 = "matern"  # as fitted models store it; everywhere else, that name means ν = 2.5
LINEAR = "linear"
COVARIANCES: dict[str, Callable[[Tensor | float], Covariance]] = {
    MATERN_1_5: partial(Matern, nu=1.5),
    "matern52": partial(Matern, nu=2.5),
    "rbf": RBF,
    "exponential": partial(Matern, nu=0.5),
    LINEAR: lambda lengthscale: Linear(),
}
_KERNEL_NAMES = {
    MATERN_1_5: "Matérn 3/2",
    "matern52": "Matérn 5/2",
    "rbf": "RBF",
    "exponential": "Matérn 1/2",
    LINEAR: "linear",
}
_WARP_NAMES = {"asinh": "tails pulled in", "steps": "quantile steps"}


class Hyperparameters(NamedTuple):
    """All that defines the Gaussian process. Fitted models store these names."""

    scaling: str  # one of SCALINGS
    covariance: str  # a key of COVARIANCES
    bandwidth: float  # the lengthscale, over the support's root-mean-square distance
    ridge: float  # the noise variance at weight 1, over the signal's
    stretches: Sequence[float] | None = None  # each feature's lengthscale, over the bandwidth
    warp: str | None = None  # one of WARPS
    warped: Sequence[int] = ()  # the features that it changes

    @property
    def lengthscales(self) -> int:
        """How many columns have a lengthscale of their own."""
        return len(set(self.stretches or ()) - {1.0})

    def scaling_for(self, support: SupportSet) -> Scaling:
        """The scaling of this support set, with each feature's own lengthscale divided out."""
        name, factors = fit_scaling(self.scaling, support)
        return Scaling(name, factors / factors.new_tensor(self.stretches or 1))

    def kernel_function(self) -> Covariance:
        """The covariance between scaled and warped points."""
        return COVARIANCES[self.covariance](self.bandwidth)

    def describe(self) -> str:
        """The kernel function and what it takes, in words."""
        words = [_KERNEL_NAMES[self.covariance]]
        if self.stretches:
            words.append("a lengthscale for each column")
        if self.warp:
            words.append(_WARP_NAMES[self.warp])
        return ", ".join(words)

    def to_record(self) -> ModelRecord:
        return ModelRecord({"settings": self._asdict()})

    @classmethod
    def from_record(cls, record: ModelRecord) -> "Hyperparameters":
        return cls(**record.values["settings"])


class FixedHyperparameters(NamedTuple):
    """What the user has chosen. None is left to the search."""

    scaling: str | None = None
    bandwidth: float | None = None
    ridge: float | None = None

    @property
    def has_tiny_ridge(self) -> bool:
        """Whether the ridge is too small to factor the gram of a smooth or linear kernel."""
        return self.ridge is not None and self.ridge < 1e-10

    @classmethod
    def checked(cls, scaling: Any, bandwidth: Any, ridge: Any) -> "FixedHyperparameters":
        """Check an estimator's arguments, and return them."""
        if scaling not in (None, *SCALINGS):
            raise ValueError(f"scaling is {scaling!r}; it must be None or one of {SCALINGS}")
        return cls(scaling, _positive("bandwidth", bandwidth), _positive("ridge", ridge))


def _positive(name: str, value: Any) -> float | None:
    """Check that an argument is None or a finite number above 0, and return it."""
    if value is None:
        return None
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} is {value!r}; it must be above 0, or None to have it chosen")
    return float(value)

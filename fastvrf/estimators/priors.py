"""The priors on the estimators' hyperparameters, as log densities up to a constant."""

import math
from typing import NamedTuple

from torch import Tensor

STRETCH_WIDTH = 0.5  # of the logarithm of one column's lengthscale over the others'
STRETCH_DEGREES = 2  # of its Student's t, whose long tails let a few columns stand out


class LogNormal(NamedTuple):
    """A positive value whose logarithm is normal."""

    median: float
    width: float

    def __call__(self, value: Tensor) -> Tensor:
        return (value.log() - math.log(self.median)).square() / (-2 * self.width**2)

    def held_at(self, value: float | None) -> "LogNormal":
        """A prior so narrow that it keeps this value; for None, this prior."""
        return self if value is None else LogNormal(value, 0.02)


BANDWIDTH = LogNormal(2**0.5, math.log(2))
RIDGE = LogNormal(10**-1.5, math.log(10))
PROBIT_VARIANCE = LogNormal(6.0, 1.5)  # of a class's latent function


def of_lengthscales(lengthscales: Tensor) -> Tensor:
    """The log prior of a lengthscale for each column, ``[..., columns]``."""
    logs = lengthscales.log()
    common = logs.mean(-1, keepdim=True)
    squares = (logs - common).square() / (STRETCH_DEGREES * STRETCH_WIDTH**2)
    return BANDWIDTH(common[..., 0].exp()) - (STRETCH_DEGREES + 1) / 2 * squares.log1p().sum(-1)

"""The polynomial covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import BuiltIn, CovarianceLike
from fastvrf.covariances.geometry import inner_products
from fastvrf.covariances.linear import Linear
from fastvrf.covariances.parameters import Unit, check_number, per_task


@dataclass(frozen=True, eq=False)
class Polynomial(Covariance, BuiltIn):
    """k = (x · x′ + offset) ^ degree.

    Attributes:
        degree: a whole number ≥ 1.
        offset: a number ≥ 0, or a tensor with one value per task.
    """

    degree: int
    offset: Tensor | float

    DIMS: ClassVar = {"offset": ""}
    UNITS: ClassVar = {"offset": Unit(length=2)}

    def __post_init__(self) -> None:
        if not isinstance(self.degree, Integral) or isinstance(self.degree, bool):
            raise TypeError(f"degree is of type {type(self.degree).__name__}; it must be an int")
        if self.degree < 1:
            raise ValueError(f"degree is {self.degree}; it must be ≥ 1")
        check_number("offset", self.offset)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return self._of_products(inner_products(x, x2))

    def from_grams(self, gram_of: Callable[[CovarianceLike], Tensor]) -> Tensor:
        return self._of_products(gram_of(Linear()))

    def _of_products(self, products: Tensor) -> Tensor:
        """The gram, from that of ``Linear``."""
        return (products + per_task(self.offset, 2)) ** int(self.degree)

    def diagonal(self, x: Tensor) -> Tensor:
        return (x.square().sum(-1) + per_task(self.offset, 1)) ** int(self.degree)

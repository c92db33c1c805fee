"""What every covariance has in common: a formula, a diagonal, and scales, sums and products."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from fastvrf.covariances.built_in import BuiltIn, CovarianceLike, spectrum_of, terms_of
from fastvrf.covariances.parameters import VARIANCE, check_number, per_task
from fastvrf.covariances.spectra import Frequencies, Normal, Spectrum, Term

DIAGONAL_BLOCK = 128  # points whose gram is built at once, to find a bare callable's diagonal


class Covariance(ABC):
    """k(x, x′). A subclass gives ``formula``, and ``diagonal`` if it knows a cheap one.

    Calling a kernel function evaluates its formula in plain torch. ``fastvrf.gram`` checks the
    arguments, and runs a fused kernel where there is one.
    """

    __array_ufunc__ = None  # so that a NumPy scalar leaves `scalar * covariance` to us

    def __init_subclass__(cls, **options: Any) -> None:
        """Keep a new formula from inheriting the diagonal that was written for another."""
        super().__init_subclass__(**options)
        owner: Any = next(base for base in cls.__mro__ if "diagonal" in vars(base))
        if "formula" in vars(owner) and owner.formula is not cls.formula:
            cls.diagonal = Covariance.diagonal  # type: ignore[method-assign]

    @abstractmethod
    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        """The Gram matrix k(x, x2) in plain torch, ``[..., n, m]``.

        Args:
            x: points, ``[..., n, d]``.
            x2: other points, ``[..., m, d]``. For x with itself, ``x2 is x``.
        """

    def diagonal(self, x: Tensor) -> Tensor:
        """k(x, x) for each point, ``[..., n]``.

        Args:
            x: points, ``[..., n, d]``.
        """
        return diagonal(self.formula, x)

    def __call__(self, x: Tensor, x2: Tensor | None = None) -> Tensor:
        return self.formula(x, x if x2 is None else x2)

    def __add__(self, other: CovarianceLike | Tensor | float) -> "Covariance":
        if callable(other):
            return Sum(self, other)
        if type(other) is int and other == 0:  # where `sum` starts
            return self
        return Sum(self, Constant(other)) if isinstance(other, (Tensor, Real)) else NotImplemented

    def __mul__(self, other: CovarianceLike | Tensor | float) -> "Covariance":
        return Product(self, other) if callable(other) else Scaled(other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """``tensor * k`` and ``tensor + k``, which ``torch.compile`` would not hand to ``k``."""
        scales = function.__name__ in ("mul", "__mul__", "__rmul__")
        if not scales and (kwargs or function.__name__ not in ("add", "__add__", "__radd__")):
            return NotImplemented
        tensor, covariance = args if isinstance(args[0], Tensor) else args[::-1]
        return Scaled(tensor, covariance) if scales else Sum(covariance, Constant(tensor))


@dataclass(frozen=True, eq=False)
class Constant(Covariance, BuiltIn):
    """The term c of k + c: a number ≥ 0, or a tensor with one value per task."""

    constant: Tensor | float

    DIMS: ClassVar = {"constant": ""}
    UNITS: ClassVar = {"constant": VARIANCE}

    def __post_init__(self) -> None:
        check_number("an added constant", self.constant)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        tasks_of_x2 = x2.new_ones(*x2.shape[:-2], 1, 1)
        column = self.diagonal(x)[..., None] * tasks_of_x2
        return column.expand(*column.shape[:-1], x2.shape[-2])

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1]) * per_task(self.constant, 1)

    def terms(self) -> list[Term]:
        return [Term(features=lambda x: x.new_ones(*x.shape[:-1], 1), scales=(self.constant,))]


@dataclass(frozen=True, eq=False)
class Scaled(Covariance, BuiltIn):
    """scale · k, where the scale is a number ≥ 0 or a tensor with one value per task."""

    scale: Tensor | float
    covariance: CovarianceLike

    DIMS: ClassVar = {"scale": ""}
    UNITS: ClassVar = {"scale": VARIANCE}
    PARTS = ("covariance",)
    IS_LINEAR_IN_PARTS = True

    def __post_init__(self) -> None:
        check_number("an output scale", self.scale)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return self.covariance(x, x2) * per_task(self.scale, 2)

    def diagonal(self, x: Tensor) -> Tensor:
        return diagonal(self.covariance, x) * per_task(self.scale, 1)

    def from_grams(self, gram_of: Callable[[CovarianceLike], Tensor]) -> Tensor:
        return gram_of(self.covariance) * per_task(self.scale, 2)

    def spectrum(self) -> Spectrum | None:
        unscaled = spectrum_of(self.covariance)
        if unscaled is None:
            return None

        def draw(width: int, normal: Normal) -> Frequencies:
            drawn = unscaled(width, normal)
            return drawn._replace(power=drawn.power * per_task(self.scale, 1))

        return draw

    def terms(self) -> list[Term] | None:
        terms = terms_of(self.covariance)
        if terms is None:
            return None
        return [term._replace(scales=(*term.scales, self.scale)) for term in terms]


@dataclass(frozen=True, eq=False)
class Sum(Covariance, BuiltIn):
    """k₁ + k₂."""

    left: CovarianceLike
    right: CovarianceLike

    PARTS = ("left", "right")
    IS_LINEAR_IN_PARTS = True

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return self.left(x, x2) + self.right(x, x2)

    def diagonal(self, x: Tensor) -> Tensor:
        return diagonal(self.left, x) + diagonal(self.right, x)

    def from_grams(self, gram_of: Callable[[CovarianceLike], Tensor]) -> Tensor:
        return gram_of(self.left) + gram_of(self.right)

    def terms(self) -> list[Term] | None:
        left, right = terms_of(self.left), terms_of(self.right)
        return None if left is None or right is None else left + right


@dataclass(frozen=True, eq=False)
class Product(Covariance, BuiltIn):
    """k₁ · k₂."""

    left: CovarianceLike
    right: CovarianceLike

    PARTS = ("left", "right")

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return self.left(x, x2) * self.right(x, x2)

    def diagonal(self, x: Tensor) -> Tensor:
        return diagonal(self.left, x) * diagonal(self.right, x)

    def from_grams(self, gram_of: Callable[[CovarianceLike], Tensor]) -> Tensor:
        return gram_of(self.left) * gram_of(self.right)

    def spectrum(self) -> Spectrum | None:
        of_left, of_right = spectrum_of(self.left), spectrum_of(self.right)
        if of_left is None or of_right is None:
            return None

        def draw(width: int, normal: Normal) -> Frequencies:
            left = of_left(width, normal)
            right = of_right(width, normal)
            return Frequencies(
                omega=left.omega + right.omega,
                power=left.power * right.power,
                importance=left.importance * right.importance,
            )

        return draw


def diagonal(covariance: CovarianceLike, x: Tensor) -> Tensor:
    """The covariance's own ``diagonal``, or else that of its gram, a block of points at a time."""
    if hasattr(covariance, "diagonal"):
        return covariance.diagonal(x)
    grams = (covariance(block, block) for block in x.split(DIAGONAL_BLOCK, -2))
    return torch.cat([gram.diagonal(dim1=-2, dim2=-1) for gram in grams], -1)

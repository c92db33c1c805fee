"""What every covariance has in common: a formula, a diagonal, and scales, sums and products."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastvrf.covariances.parameters import check_number, per_task

CovarianceLike = Callable[[Tensor, Tensor], Tensor]
DIAGONAL_BLOCK = 128  # points whose gram is built at once, to find a bare callable's diagonal


class Covariance(ABC):
    """k(x, x′). A subclass gives ``formula``, and ``diagonal`` if it knows a cheap one.

    Calling a covariance evaluates its formula in plain torch. ``fastvrf.gram`` checks the
    arguments, and runs a fused kernel where there is one.
    """

    __array_ufunc__ = None  # so that a NumPy scalar leaves `scalar * covariance` to us

    def __init_subclass__(cls, **options: Any) -> None:
        """A new formula does not inherit the diagonal that was written for another."""
        super().__init_subclass__(**options)
        owner: Any = next(base for base in cls.__mro__ if "diagonal" in vars(base))
        if "formula" in vars(owner) and owner.formula is not cls.formula:
            cls.diagonal = Covariance.diagonal  # type: ignore[method-assign]

    @abstractmethod
    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        """``[..., n, d]`` and ``[..., m, d]`` to ``[..., n, m]``. In a self-gram, ``x2 is x``."""

    def diagonal(self, x: Tensor) -> Tensor:
        """k(x, x) for each point: ``[..., n, d]`` to ``[..., n]``."""
        return diagonal(self.formula, x)

    def __call__(self, x: Tensor, x2: Tensor | None = None) -> Tensor:
        return self.formula(x, x if x2 is None else x2)

    def __add__(self, other: CovarianceLike) -> "Covariance":
        return Sum(self, other) if callable(other) else NotImplemented

    def __mul__(self, other: CovarianceLike | Tensor | float) -> "Covariance":
        return Product(self, other) if callable(other) else Scaled(other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """``tensor * covariance``, which ``torch.compile`` would not hand to ``__rmul__``."""
        if function.__name__ not in ("mul", "__mul__", "__rmul__"):
            return NotImplemented
        return Scaled(*args) if isinstance(args[0], Tensor) else Scaled(args[1], args[0])


@dataclass(frozen=True, eq=False)
class Scaled(Covariance):
    """scale · k, where the scale is a number ≥ 0 or a tensor with one value per task."""

    scale: Tensor | float
    covariance: CovarianceLike

    def __post_init__(self) -> None:
        check_number("an output scale", self.scale)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return self.covariance(x, x2) * per_task(self.scale, 2)

    def diagonal(self, x: Tensor) -> Tensor:
        return diagonal(self.covariance, x) * per_task(self.scale, 1)


@dataclass(frozen=True, eq=False)
class Sum(Covariance):
    """k₁ + k₂."""

    left: CovarianceLike
    right: CovarianceLike

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return self.left(x, x2) + self.right(x, x2)

    def diagonal(self, x: Tensor) -> Tensor:
        return diagonal(self.left, x) + diagonal(self.right, x)


@dataclass(frozen=True, eq=False)
class Product(Covariance):
    """k₁ · k₂."""

    left: CovarianceLike
    right: CovarianceLike

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return self.left(x, x2) * self.right(x, x2)

    def diagonal(self, x: Tensor) -> Tensor:
        return diagonal(self.left, x) * diagonal(self.right, x)


def diagonal(covariance: CovarianceLike, x: Tensor) -> Tensor:
    """The covariance's own ``diagonal``, or else that of its gram, a block of points at a time."""
    if hasattr(covariance, "diagonal"):
        return covariance.diagonal(x)
    grams = (covariance(block, block) for block in x.split(DIAGONAL_BLOCK, -2))
    return torch.cat([gram.diagonal(dim1=-2, dim2=-1) for gram in grams], -1)

"""Kernel ridge regression on explicit features, for kernels that are polynomials in x · x′.

Their Gram matrix squares the columns' scales, and its rounding can exceed the ridge. A QR
factorization of the features is as accurate at any scale.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from fastvrf.covariances import Cosine, Linear, Polynomial
from fastvrf.covariances.base import Constant, CovarianceLike, Product, Scaled, Sum
from fastvrf.covariances.cosine import unit_rows

BLOCK_ROWS = 4096  # whose features are held at once


@dataclass(frozen=True)
class Monomials:
    """The features φ with φ(x) · φ(x′) = Σ cₚ (x · x′)ᵖ.

    Attributes:
        coefficients: cₚ > 0, by the degree p.
        width: the number of columns of x.
        normalize: whether each point is first divided by its norm.
    """

    coefficients: dict[int, float]
    width: int
    normalize: bool

    @property
    def count(self) -> int:
        """The number of features."""
        return sum(math.comb(self.width + degree - 1, degree) for degree in self.coefficients)

    def __call__(self, x: Tensor) -> Tensor:
        """φ(x), ``[n, count]``."""
        x = unit_rows(x) if self.normalize else x
        parts = [x[:, :0]]
        for columns, scales in self._terms:
            part = scales.repeat(len(x), 1)
            for factor in columns.T:
                part *= x[:, factor]
            parts.append(part)
        return torch.cat(parts, 1)

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        """φ(x) weights, without holding all of φ(x)."""
        return torch.cat([self(block) @ weights for block in x.split(BLOCK_ROWS)])

    @cached_property
    def _terms(self) -> list[tuple[Tensor, Tensor]]:
        """For each degree, the columns that its monomials multiply, and their scales."""
        terms = []
        for degree, coefficient in self.coefficients.items():
            columns = list(combinations_with_replacement(range(self.width), degree))
            scales = [math.sqrt(coefficient * _orderings(each)) for each in columns]
            indices = torch.tensor(columns, dtype=torch.int64)
            terms.append((indices, torch.tensor(scales, dtype=torch.float64)))
        return terms


def monomials_of(covariance: CovarianceLike | None, width: int) -> Monomials | None:
    """The features of a kernel function, or None if it has no finite set of them."""
    normalize = isinstance(covariance, Cosine)
    series = _power_series(Linear() if normalize else covariance)
    if series is None:
        return None
    coefficients = {degree: float(value) for degree, value in enumerate(series.coef) if value}
    return Monomials(coefficients, width, normalize)


def reduced_rows(features: Monomials, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """Few rows ``[φ, y]`` that have the same weighted least squares as all of them."""
    reduced = x.new_zeros(0, features.count + y.shape[1])
    for start in range(0, len(x), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block = torch.cat([features(x[rows]), y[rows]], 1) * weights[rows, None].sqrt()
        reduced = torch.linalg.qr(torch.cat([reduced, block]), mode="r").R
    return reduced


def ridge_weights(rows: Tensor, count: int, ridge: float) -> Tensor:
    """Ridge regression on rows ``[φ, y]`` that have ``count`` features: ``[count, C]``."""
    penalty = math.sqrt(ridge) * torch.eye(count, rows.shape[1], dtype=rows.dtype)
    upper = torch.linalg.qr(torch.cat([rows, penalty]), mode="r").R[:count]
    return torch.linalg.solve_triangular(upper[:, :count], upper[:, count:], upper=True)


def rounded_again(rows: Tensor) -> Tensor:
    """The rows, with each column moved at random by as much as a factorization's rounding."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(rows.shape, dtype=rows.dtype, generator=generator)
    sizes = rows.square().mean(0).sqrt()
    return rows + 4 * torch.finfo(rows.dtype).eps * sizes * noise


def _power_series(covariance: CovarianceLike | None) -> np.polynomial.Polynomial | None:
    """The kernel function as a polynomial in x · x′, or None if it is none."""
    if isinstance(covariance, Linear):
        return np.polynomial.Polynomial([0.0, 1.0])
    if isinstance(covariance, Constant):
        return np.polynomial.Polynomial([float(covariance.constant)])
    if isinstance(covariance, Polynomial):
        base = [float(covariance.offset), 1.0]
        return np.polynomial.Polynomial(np.polynomial.polynomial.polypow(base, covariance.degree))
    if isinstance(covariance, Scaled):
        series = _power_series(covariance.covariance)
        return None if series is None else series * float(covariance.scale)
    if isinstance(covariance, Sum | Product):
        left = _power_series(covariance.left)
        right = _power_series(covariance.right)
        if left is not None and right is not None:
            return left + right if isinstance(covariance, Sum) else left * right
    return None


def _orderings(columns: tuple[int, ...]) -> int:
    """The number of distinct orders of these columns, which is a multinomial coefficient."""
    repeats = Counter(columns).values()
    return math.factorial(len(columns)) // math.prod(map(math.factorial, repeats))

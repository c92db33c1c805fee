"""Every operator as a careful user of torch writes it, for any shape.

Tensors broadcast, so what tasks share is mostly computed once. The smaller system is solved, and
the cheaper order of products is taken. There are no checks, reports or retries.
"""

import math
from typing import Any

import torch
from torch import Tensor

RIDGE, LENGTHSCALE = 0.1, 1.5


def rff_features(x: Tensor, **bases: Any) -> Tensor:
    return _features(x, *_built(**bases))


def rff_gram(x: Tensor, x2: Tensor | None = None, **bases: Any) -> Tensor:
    built = _built(**bases)
    z = _features(x, *built)
    return z @ (z if x2 is None else _features(x2, *built)).mT


def rff_predict(query: Tensor, weights: Tensor, **bases: Any) -> Tensor:
    return rff_features(query, **bases) @ weights


def rff_fit(x: Tensor, y: Tensor, mask: Tensor | None = None, **bases: Any) -> Tensor:
    return _weights(_real(rff_features(x, **bases), mask), _real(y, mask))


def rff_krr(
    x: Tensor, y: Tensor, query: Tensor, mask: Tensor | None = None, **bases: Any
) -> Tensor:
    built = _built(**bases)
    z, y, queries = _real(_features(x, *built), mask), _real(y, mask), _features(query, *built)
    (n, count), m, outputs = z.shape[-2:], query.shape[-2], y.shape[-1]
    if count < n or (n + m) * count * outputs < n * m * (count + outputs):
        return queries @ _weights(z, y)
    return queries @ z.mT @ krr_solve(z @ z.mT, y)


def krr_solve(gram: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
    return torch.cholesky_solve(_real(y, mask), _factor(gram, mask))


def gram(x: Tensor, x2: Tensor | None = None) -> Tensor:
    """Compute the RBF covariance, with the square expanded."""
    x = x / LENGTHSCALE
    x2 = x if x2 is None else x2 / LENGTHSCALE
    lengths = x.square().sum(-1)[..., None] + x2.square().sum(-1)[..., None, :]
    return torch.exp(x @ x2.mT - lengths / 2)


def gp_log_marginal(x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
    factor = _factor(gram(x), mask)
    white = torch.linalg.solve_triangular(factor, _real(y, mask), upper=False)
    terms = factor.diagonal(dim1=-2, dim2=-1).log() + math.log(math.tau) / 2
    constant = _real(terms[..., None], mask).sum((-2, -1))
    return -white.square().sum((-2, -1)) / 2 - y.shape[-1] * constant


def gp_predict(
    x: Tensor, y: Tensor, query: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    factor, cross = _factor(gram(x), mask), _real(gram(x, query), mask)
    mean = cross.mT @ torch.cholesky_solve(_real(y, mask), factor)
    white = torch.linalg.solve_triangular(factor, cross, upper=False)
    return mean, (1 - white.square().sum(-2)).expand(mean.shape[:-1])


def _built(
    omega: Tensor,
    bias: Tensor,
    mean: Tensor | None = None,
    std: Tensor | None = None,
    activation: str = "cos",
) -> tuple[Tensor, Tensor, str]:
    """Build the frequencies from their draws, if there is a mean and a std."""
    if mean is not None and std is not None:
        omega = mean[..., None, :] + std[..., None, :] * omega
    return omega, bias, activation


def _features(x: Tensor, omega: Tensor, bias: Tensor, activation: str) -> Tensor:
    phases = x @ omega.mT + bias[..., None, :]
    if activation == "sincos":
        z = torch.cat([phases.cos(), phases.sin()], -1)
    else:
        z = phases.relu() if activation == "relu" else phases.cos()
    return math.sqrt(2 / z.shape[-1]) * z


def _weights(z: Tensor, y: Tensor) -> Tensor:
    """Fit the features' weights, by the smaller of the two systems."""
    if z.shape[-1] < z.shape[-2]:
        return krr_solve(z.mT @ z, z.mT @ y)
    return z.mT @ krr_solve(z @ z.mT, y)


def _factor(gram: Tensor, mask: Tensor | None) -> Tensor:
    eye = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    return torch.linalg.cholesky_ex(_real(_real(gram, mask).mT, mask) + RIDGE * eye).L


def _real(rows: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the rows that the mask marks as padding."""
    return rows if mask is None else rows * mask[..., None]

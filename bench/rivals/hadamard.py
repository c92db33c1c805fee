"""``HadamardDraws``'s features in PyTorch, with each of three ways to write the transform."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

import fastvrf
from bench.rivals.tuned import by_triangular_solves

# Three rounds of signs [3, blocks, p] and H, from points [rows, p] to [rows, blocks · p].
# H is the Kronecker product of the two smaller matrices that follow the signs.
Transform = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def points_first(points: Tensor, signs: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    """Transform by two matrix products a round, with a point in each row."""
    rows = points[:, None]
    for diagonal in signs:
        rows = (outer @ ((rows * diagonal).unflatten(2, (-1, len(inner))) @ inner)).flatten(2)
    return rows.flatten(1)


def points_last(points: Tensor, signs: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    """Transform with a point in each column, and the signs folded into the small matrices."""
    columns = points.T.contiguous().unflatten(0, (len(outer), len(inner)))
    for diagonal in signs:
        columns = inner * diagonal.unflatten(1, (len(outer), 1, len(inner))) @ columns
        columns = (outer.expand(len(columns), -1, -1) @ columns.flatten(2)).view(columns.shape)
    return columns.flatten(0, 2).T


def butterflies(points: Tensor, signs: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    """Transform by sums and differences, as the fast Walsh-Hadamard transform does."""
    columns = points.T
    for diagonal in signs:
        columns = diagonal[..., None] * columns
        for bit in range(signs.shape[2].bit_length() - 1):
            a, b = columns.unflatten(1, (-1, 2, 1 << bit)).unbind(2)
            columns = torch.stack([a + b, a - b], 2).flatten(1, 3)
    return columns.flatten(0, 1).T


TRANSFORMS = {"points first": points_first, "points last": points_last, "butterflies": butterflies}


def in_torch(transform: Transform, draws: fastvrf.HadamardDraws, job: str) -> Callable[..., Tensor]:
    """Write a job in the tuned rival's algebra, with this transform in place of its product."""
    size = max(64, 1 << (draws.width - 1).bit_length())
    side = 1 << size.bit_length() // 2
    matrix = torch.ones(1, 1)
    while len(matrix) < side:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    outer = matrix[: size // side, : size // side].to(draws.signs)
    inner = matrix.to(draws.signs)
    signs = draws.signs.view(3, -1, size)
    lengths = draws.lengths * size**-1.5

    def cosines(points: Tensor, mean: Tensor, std: Tensor, bias: Tensor) -> Tensor:
        rows = (points * std[:, None]).flatten(0, 1)
        rows = transform(pad(rows, (0, size - draws.width)), signs, outer, inner)
        phases = torch.addcmul(bias, rows, lengths).add_((points @ mean[..., None]).flatten(0, 1))
        z = phases.cos() if phases.requires_grad else phases.cos_()
        return z.unflatten(0, points.shape[:2])

    def features(query: Tensor, mean: Tensor, std: Tensor, bias: Tensor, **_: Tensor) -> Tensor:
        return cosines(query, mean, std, bias).mul_(math.sqrt(2 / len(bias)))

    def predict(x: Tensor, y: Tensor, query: Tensor, ridge: Tensor, **rest: Tensor) -> Tensor:
        support = cosines(x, **rest)
        squared_scale = 2 / len(lengths)
        alpha = by_triangular_solves(squared_scale * (support @ support.mT), y, ridge)
        return cosines(query, **rest) @ (squared_scale * alpha.mT @ support).mT

    return features if job == "features" else predict

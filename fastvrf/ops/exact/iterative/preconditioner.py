"""A low-rank preconditioner, from randomly pivoted Cholesky (Chen, Epperly, Tropp, Webber 2022).

It is P = Lᵀ L + diag(noise + shift), where Lᵀ L is what some pivot points explain of the gram, and
the shift stands for the rest. Each process holds the columns of L for its own points.
"""

import math

import torch
from torch import Tensor

from fastvrf.ops.exact.iterative.kernel import Kernel
from fastvrf.ops.exact.iterative.team import Team
from fastvrf.ops.products import inner

BLOCK = 128  # pivots that are drawn at once
LEAST_RANK = 512
MOST_RANK = 1536  # it does not grow with the points, so that memory is linear in them


class Preconditioner:
    """P⁻¹, by Woodbury's identity, for this process's rows of one task's system."""

    def __init__(self, kernel: Kernel, x: Tensor, noise: Tensor, team: Team) -> None:
        n = len(x)
        self.options = kernel.options
        self.team = team
        prior = kernel.variances(x)
        sizes = _sizes(prior)
        own = team.share(n)
        factor, left = _pivoted_factor(kernel, x.to(kernel.dtype), prior, noise, team)
        in_tail = team.summed(
            (torch.linalg.vector_norm(factor[BLOCK:], dim=0) ** 2 / sizes[own]).sum()
        )
        total = (prior / sizes).sum()
        rounding = torch.finfo(kernel.dtype).eps * (in_tail + 16 * total / math.sqrt(n))
        shift = (left / sizes).mean().maximum(rounding + 1e-15 * total)
        self.scales = (noise + shift * sizes)[own, None].rsqrt()
        factor.mul_(self.scales.mT.to(factor.dtype))
        # The first block has the largest eigenvalues, along which the identity cancels most.
        self.head = factor[:BLOCK].double()
        self.tail = factor[BLOCK:]
        system = inner(factor, None, self.options).double()
        system[:BLOCK, :BLOCK] = self.head @ self.head.mT
        system = team.summed(system)
        system.diagonal().add_(1)
        self.root = torch.linalg.cholesky_ex(system).L

    def __call__(self, residuals: Tensor) -> Tensor:
        """P⁻¹ residuals, in float64."""
        scaled = self.scales * residuals
        along = torch.cat([self.head @ scaled, self._product(self.tail, scaled)])
        half = torch.linalg.solve_triangular(self.root, self.team.summed(along), upper=False)
        weights = torch.linalg.solve_triangular(self.root.mT, half, upper=True)
        scaled -= self.head.mT @ weights[:BLOCK]
        scaled -= self._product(weights[BLOCK:].mT, self.tail).mT
        return scaled.mul_(self.scales)

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        """The matrix product in the factor's dtype, as float64."""
        dtype = self.tail.dtype
        return inner(left.to(dtype), right.mT.to(dtype), self.options).double()


def _sizes(prior: Tensor) -> Tensor:
    """The prior variances over their median, or 1, so that an outlier shifts only itself."""
    return (prior / prior.median()).nan_to_num(1, 1).clamp(min=1)


def _pivoted_factor(
    kernel: Kernel, x: Tensor, prior: Tensor, noise: Tensor, team: Team
) -> tuple[Tensor, Tensor]:
    """L for this process's points, ``[rank, points]``, and the variance it leaves at every point.

    Pivots are drawn in proportion to that variance, and less where the noise hides it.
    """
    n = len(x)
    own = team.share(n)
    most = min(n, MOST_RANK, max(LEAST_RANK, n // 4))
    factor = x.new_empty(most, own.stop - own.start)
    generator = torch.Generator().manual_seed(0)  # a solve neither uses nor moves torch's own
    sizes = _sizes(prior)
    left = prior
    rank = 0
    for start in range(0, most, BLOCK):
        chances = (left / (noise + (left / sizes).mean() * sizes)).nan_to_num(0)
        draws = torch.empty(n, dtype=torch.float64, device="cpu").exponential_(generator=generator)
        pivots = team.of_first((chances / draws.to(x.device)).topk(min(BLOCK, most - start))[1])
        known = team.summed(_own_columns(factor[:rank], pivots, own))
        cross = inner(-known.mT, factor[:rank].mT, kernel.options)
        cross += kernel.gram(x[pivots], x[own])
        among = team.summed(_own_columns(cross, pivots, own))
        whitening = inverse_root(among, prior[pivots], BLOCK * torch.finfo(x.dtype).eps, team)
        cross = inner(whitening.mT.to(x.dtype), cross.mT, kernel.options)
        factor[rank : rank + len(cross)] = cross
        rank += len(cross)
        left = (left - team.gathered(cross.square_().sum(0), n)).clamp(min=0)
        if not len(cross) or team.of_first((left / noise).sum()) <= 1:  # P is then about exact
            break
    return factor[:rank], left


def _own_columns(matrix: Tensor, places: Tensor, own: slice) -> Tensor:
    """The columns at these places among all points, with zeros for those of other processes."""
    columns = matrix.new_zeros(len(matrix), len(places))
    here = (places >= own.start) & (places < own.stop)
    columns[:, here] = matrix[:, places[here] - own.start]
    return columns


def inverse_root(matrix: Tensor, sizes: Tensor, least: float, team: Team) -> Tensor:
    """W with Wᵀ matrix W = I, in float64, without the directions that are only rounding.

    Those have an eigenvalue below ``least``, once each row and column is divided by √size.
    """
    scales = sizes.rsqrt().nan_to_num(0, 0)
    balanced = (matrix * scales * scales[:, None]).nan_to_num(0, 0, 0)
    values, vectors = torch.linalg.eigh(balanced.cpu())  # which is too small for a GPU
    root = vectors * values.rsqrt().where(values > least, 0)
    root = team.of_first(root.to(matrix.device))
    return scales[:, None] * root[:, root.any(0)]

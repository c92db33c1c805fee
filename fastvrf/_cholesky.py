"""What a ridge factorization means, in plain torch: masks, weights, jitter and failure."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastvrf._torch_compat import always, in_forward_mode, read_unless_zero
from fastvrf._zero_weights import is_differentiated

JITTER_RETRIES = 5
JITTER_GROWTH = 10.0
MANY_ROWS = 512  # the rounding of zᵀ z grows with the rows, and a ridge does not


class Factorization(NamedTuple):
    """A = gram + ridge W⁻¹ as its Cholesky factor, with the report on each task."""

    factor: Tensor  # [..., n, n], lower triangular; NaN for a failed task
    info: Tensor  # [...], int32
    jitter: Tensor  # [...], what was added to the diagonal beside the ridge
    balanced: Tensor  # the factor with its rows times `roots`; without weights, the factor
    roots: Tensor | None  # [..., n, 1], of the weights, as constants

    def solve(self, columns: Tensor) -> Tensor:
        """A⁻¹ columns."""
        return self._scaled(torch.cholesky_solve(self._scaled(columns), self.balanced))

    def whiten(self, columns: Tensor) -> Tensor:
        """factor⁻¹ columns."""
        return torch.linalg.solve_triangular(self.balanced, self._scaled(columns), upper=False)

    def logdet(self) -> Tensor:
        """log det A, over the real points."""
        return 2 * self.factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def _scaled(self, rows: Tensor) -> Tensor:
        """The rows, each times the root of its weight."""
        return rows if self.roots is None else rows * self.roots


def needs_float64(x: Tensor, features: int) -> bool:
    """Whether ridge regression on these points takes the primal route, and must widen it."""
    return not (always(x.shape[-2] <= features) or always(x.shape[-2] <= MANY_ROWS) or x.is_mps)


def without_absent(
    mask: Tensor | None, sample_weight: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """The mask without the rows of weight 0, and the weights with 1 for every masked row.

    A weight that is negative or infinite becomes NaN. A weight of 0 gets no gradient from here:
    ``_zero_weights.py`` supplies it.
    """
    if sample_weight is None:
        return mask, None
    weights = sample_weight if mask is None else torch.where(mask, sample_weight, 1)
    present = weights != 0
    positive = torch.where(present, weights, 1)
    # A program that was traced without that term gives NaN for this gradient, and not a false 0.
    checked = positive if is_differentiated(sample_weight) else weights
    return present if mask is None else mask & present, positive + 0 * checked.sqrt()


def mirrored(lower: Tensor) -> Tensor:
    """The symmetric matrices that have this lower half."""
    below = lower.new_ones(lower.shape[1:], dtype=torch.bool).tril_()
    return torch.where(below, lower, lower.mT)


def all_longer_than(mask: Tensor, count: int) -> bool:
    """Whether every task has more real rows than this. It reads a CPU mask, in little time."""
    flags = mask.numpy()
    if flags.size - np.count_nonzero(flags) < flags.shape[-1] - count:  # too little padding in all
        return True
    return min(np.add.reduce(flags, -1).flat) > count


def real_rows_first(mask: Tensor, count: int) -> Tensor:
    """The indices ``[..., count]`` of the real rows, in their order, and then of masked ones."""
    return (~mask).to(torch.uint8).argsort(dim=-1, stable=True)[..., :count]


def factorize(
    gram: Tensor,
    ridge: Tensor | float,
    mask: Tensor | None,
    jitter: float,
    weights: Tensor | None = None,
) -> Factorization:
    """Cholesky factor of ``gram + ridge W⁻¹``, in which masked points are rows of the identity.

    The mask and weights are those that ``without_absent`` gives.
    """
    if in_forward_mode():  # symmetric derivatives in forward mode too
        change = torch.where(gram.isfinite(), gram - gram.detach(), 0)
        gram = gram.detach() + (change + change.mT) / 2
    real = gram.new_ones(gram.shape[-1])
    if mask is not None:
        real = mask.to(gram.dtype)
        gram = torch.where(mask[..., None] & mask[..., None, :], gram, torch.diag_embed(1 - real))
    if isinstance(ridge, Tensor):
        ridge = ridge[..., None]
    share = real  # each row's share of the ridge
    roots = None
    if weights is not None:  # √W A √W, since a derivative of ridge / w overflows at a tiny w
        roots = weights.detach().sqrt()[..., None]
        gram = gram * roots * roots.mT
        share = real / (weights / weights.detach())
    system = gram + torch.diag_embed(ridge * share)
    added = system.new_zeros(system.shape[:-2])
    if jitter > 0:
        diagonal = gram.detach().diagonal(dim1=-2, dim2=-1)
        step = jitter * (diagonal * real).sum(-1) / real.sum(-1).clamp(min=1)
        for retry in range(JITTER_RETRIES):
            _, info = _cholesky((system + torch.diag_embed(added[..., None] * share)).detach())
            added = torch.where(info > 0, step * JITTER_GROWTH**retry, added)
        system = system + torch.diag_embed(added[..., None] * share)
    factor, info = _cholesky(system)
    # A product, not a selection, so that a failed task's gradients are NaN too and never zero.
    poison = torch.where(info > 0, torch.nan, 1.0).to(factor.dtype)
    balanced = factor * poison[..., None, None]
    factor = balanced if roots is None else balanced / roots
    return Factorization(factor, info, added, balanced, roots)


def _cholesky(system: Tensor) -> tuple[Tensor, Tensor]:
    """``cholesky_ex``, whose ``info`` also counts a pivot that is infinite or NaN."""
    factor, info = torch.linalg.cholesky_ex(system)
    size = system.shape[-1]
    finite = factor.detach().diagonal(dim1=-2, dim2=-1).isfinite().cumprod(-1).sum(-1)
    first = torch.minimum(finite + 1, torch.where(info > 0, info, size + 1))
    return factor, torch.where(first > size, 0, first).int()


def raise_if_failed(info: Tensor) -> None:
    """Read ``info`` on the host and raise for the first failed task, wherever reading is legal."""
    if not (pivots := read_unless_zero(info)):
        return
    failed = np.flatnonzero(pivots)
    index = tuple(map(int, np.unravel_index(failed[0], info.shape)))
    task = "the task"
    if index:
        task = f"task {index[0] if len(index) == 1 else index}"
    others = f" ({len(failed)} of {info.numel()} tasks failed)" if len(failed) > 1 else ""
    raise torch.linalg.LinAlgError(
        f"the ridge system of {task} cannot be factored: pivot {pivots[failed[0]]} is not positive "
        f"and finite{others}. Look for NaN or infinity in its inputs; otherwise raise the ridge "
        "(a Gaussian process's noise variance), pass jitter=1e-6 or use float64. With check=False "
        "a failed task gives NaN instead."
    )

"""A variance that follows each task, as a Student-t process's does."""

import torch
from torch import Tensor, nn

from fastvrf.nn.gp_head import GPHead


class TaskScale(nn.Module):
    """The factor c (k + misfit) / (k + N) on a process's variance, for a support of N targets.

    A support that is just as the process expects has a misfit of about N. c and k are learned.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_factor = nn.Parameter(torch.zeros(()))
        self.log_strength = nn.Parameter(torch.tensor(2.0))

    def forward(self, misfit: Tensor, y: Tensor) -> Tensor:
        """Return the factor, ``[..., 1, 1]``, from each task's misfit and its targets."""
        strength = self.log_strength.exp()
        ratio = (strength + misfit) / (strength + y.shape[-2:].numel())
        return self.log_factor.exp() * ratio[..., None, None]


def misfit(process: GPHead, x: Tensor, y: Tensor) -> Tensor:
    """Return yᵀ (K + noise I)⁻¹ y of each task, from the likelihoods of 0 and of y."""
    both = process.log_marginal(x[..., None, :, :], torch.stack([torch.zeros_like(y), y], -3))
    return 2 * (both[..., 0] - both[..., 1])

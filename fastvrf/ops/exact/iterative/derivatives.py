"""First derivatives of an iteration's result, which never pass through the iteration itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastvrf.ops import eager
from fastvrf.ops.exact.iterative.support import Support
from fastvrf.ops.exact.iterative.team import Team

eagerly = eager.eagerly(
    "solver='cg'", "give it tasks as leading dimensions and call backward, or use solver='cholesky'"
)


def gradient_error(support: Support) -> float:
    """The relative error of a solution that a gradient is made from.

    A small residual is not enough there: a gradient lies mostly along the largest eigenvalues, and
    its solution does not.
    """
    return 10 * support.tolerance


def with_gradients(alpha: Tensor, support: Support, y: Tensor, team: Callable[[], Team]) -> Tensor:
    """α = A⁻¹ y, with the derivative that follows from that equation: dα = A⁻¹ (dy − dA α).

    Autograd differentiates y − A α at a fixed α, and so finds whatever a kernel function reads.
    """
    sources = y, support.noise, support.kernel.gram(support.x[..., :2, :])
    if not torch.is_grad_enabled() or not any(source.requires_grad for source in sources):
        return alpha

    def solve(grad: Tensor) -> Tensor:
        members = team()
        with members.together():
            if not members.agrees_on(grad):  # each process has a loss of its own
                members = Team()
            solution = support.solve(members.of_first(grad), members, error=gradient_error(support))
        overflowed = solution.residual.isnan()  # as a scaled loss may; that is passed on
        beta = support.accepted(solution, solution.residual > support.tolerance)
        return beta.masked_fill(overflowed[..., None, :], torch.nan)

    residuals = support.real_rows(y) - support.times(alpha)
    return _FirstOrder.apply(residuals, alpha, solve)


def first_order_only(value: Tensor) -> Tensor:
    """The value, whose graph is right for first derivatives alone. Any other then raises."""
    return _FirstOrder.apply(value, value.detach(), lambda grad: grad)


class _FirstOrder(torch.autograd.Function):
    """Gives ``value``, and passes ``pull(gradient)`` on to ``source``."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, value: Tensor, pull: Callable[..., Tensor]) -> Tensor:
        ctx.pull = pull
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "solver='cg' has first derivatives only, so create_graph must be False; "
                "solver='cholesky' has every order"
            )
        return ctx.pull(grad), None, None

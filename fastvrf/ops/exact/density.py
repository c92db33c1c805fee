"""The log density of targets under a given gram, which is what ``gp_log_marginal`` computes."""

import math

import torch
from torch import Tensor

from fastvrf import reference
from fastvrf.engine.call import Call
from fastvrf.engine.chunking import chunks
from fastvrf.engine.interface import Backend
from fastvrf.engine.operator import Operator, Rewrite, RunOperator
from fastvrf.engine.rewrites import folding_pays
from fastvrf.engine.shapes import Layout, Tensors
from fastvrf.ops.solve import add_noise_grad, solve, wants_noise

PANEL_COLUMNS = 64  # of the inverse, for each thread of a CPU
MOST_PANELS = 16  # since torch copies the factor for each


def _forward(call: Call) -> None:
    solution = solve(call, call["gram"])
    call.add("density", density(call["y"], call.get("mask"), solution.alpha, solution.logdet))


def density(y: Tensor, mask: Tensor | None, alpha: Tensor, logdet: Tensor) -> Tensor:
    """The Gaussian log density −(⟨y, α⟩ + C (log det A + n log 2π)) / 2, where α = A⁻¹ y."""
    points = y.shape[-2] if mask is None else mask.sum(-1, dtype=y.dtype)
    constant = logdet + points * math.log(math.tau)
    fit = ((y if mask is None else y.where(mask[..., None], 0)) * alpha).sum((-2, -1))
    return fit.add_(constant, alpha=y.shape[-1]).mul_(-0.5)


def twice_density_gradient(
    backend: Backend, factor: Tensor, alpha: Tensor, mask: Tensor | None = None
) -> Tensor:
    """α αᵀ − C A⁻¹, which is twice the gradient of the log density by A. Masked rows are 0.

    From the diagonal down, a panel of A⁻¹'s columns depends only on the factor's trailing block.
    Solving for that part and mirroring it saves up to two thirds of the arithmetic.
    """
    tasks, n, outputs = alpha.shape
    twice = backend.inner(alpha, None, "full")
    for columns in chunks(n, room=_panel_width(factor), even=False):
        start = columns.start
        width = columns.stop - start
        units = torch.eye(n - start, width, dtype=alpha.dtype, device=alpha.device)
        units = units.expand(tasks, -1, -1)
        if mask is not None:
            units = units.where(mask[:, start:, None], 0)
        panel = backend.substitute(factor[:, start:, start:], units)
        twice[:, start:, columns].sub_(panel, alpha=outputs)
        if columns.stop < n:
            twice[:, columns, columns.stop :].sub_(panel[:, width:].mT, alpha=outputs)
    return twice


def _panel_width(factor: Tensor) -> int:
    """How many columns of the inverse to solve for at once. A GPU needs all to keep busy."""
    n = factor.shape[1]
    width = PANEL_COLUMNS * torch.get_num_threads()
    if not factor.is_cpu or n < 3 * width:  # two panels save less than they cost
        return n
    return width * math.ceil(n / (MOST_PANELS * width))


def _backward(call: Call) -> None:
    """The gradient of y is −α, and that of A is (α αᵀ − C A⁻¹) / 2."""
    alpha = call["alpha"]
    grad = call["density.grad"][:, None, None]
    if "y" in call.needs:
        call.add("y", (alpha * grad).neg_())
    if "gram" not in call.needs and not wants_noise(call):
        return
    twice = twice_density_gradient(call.backend, call["factor"], alpha, call.get("mask"))
    total = twice.mul_(grad * 0.5)
    call.add("gram", total)
    if wants_noise(call):
        add_noise_grad(call, total)


def _rewriter(operator: Operator, tensors: Tensors, layout: Layout) -> Rewrite | None:
    """Go through a solve if only y has tasks: a solve can fold them into its outputs."""
    pays = layout.own == ("y",) and folding_pays(layout, "C", ["y", "alpha"])
    return _by_solve if pays else None


def _by_solve(tensors: Tensors, run: RunOperator) -> list[Tensor]:
    """The density and ``info``, from ``krr_solve_ex``."""
    alpha, logdet, info, _ = run("krr_solve_ex", tensors)
    return [density(tensors["y"], tensors.get("mask"), alpha, logdet), info]


LOG_DENSITY = Operator(
    name="log_density",
    formula=reference.log_density,
    formula_options=("jitter", "check"),
    forward=_forward,
    backward=_backward,
    outputs=("density",),
    reports=("info",),
    saved=("alpha", "factor", "jitter"),
    shown_as="gp_log_marginal",
    rewriter=_rewriter,
)

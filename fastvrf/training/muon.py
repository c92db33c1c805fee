"""Muon (Jordan et al., 2024): momentum whose update has its singular values brought near 1."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
ITERATIONS, QUINTIC = 5, (3.4445, -4.775, 2.0315)  # of the Newton-Schulz iteration
UPDATE_RMS = 0.2  # about AdamW's, so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    """Unlike ``torch.optim.Muon`` it takes filters, and works in float32, as suits a CPU."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        """Each group has its ``params``, ``lr`` and ``weight_decay``."""
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                update *= UPDATE_RMS * max(update.shape) ** 0.5
                update = update.reshape(weight.shape).add(weight, alpha=group["weight_decay"])
                weight.sub_(group["lr"] * update)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the tiniest singular values from 0.65 to 1.25."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.mT).mT
    a, b, c = QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        square = x @ x.mT
        x = x.addmm(square.addmm(square, square, beta=b, alpha=c), x, beta=a)
    return x

"""Which optimizer, weight decay and share of the learning rate each parameter gets."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from fastvrf.methods.method import Method
from fastvrf.runs.config import TrainingConfig

MOMENTUM = 0.9
ITERATIONS = 5  # of Newton and Schulz's method
QUINTIC = (3.4445, -4.775, 2.0315)  # its coefficients
UPDATE_RMS = 0.2  # about AdamW's, so that one learning rate serves both


def build_optimizers(
    model: Method, config: TrainingConfig, device: torch.device, capturable: bool
) -> list[Optimizer]:
    """Make AdamW, and Muon if the config asks for it, for all parameters that are not frozen.

    Each group's ``lr`` is a tensor on the device, to be set to the rate times its ``factor``.
    """
    alike = defaultdict(list)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_matrix = weight.ndim > 1
            in_backbone = name.startswith("backbone.")
            by_muon = is_matrix and in_backbone and config.optimizer == "muon"
            decay = config.weight_decay if is_matrix else 0.0
            factor = model.learning_rate_factor(name) * (config.backbone_rate if in_backbone else 1)
            alike[by_muon, decay, factor].append(weight)
    groups = defaultdict(list)
    for (by_muon, decay, factor), weights in alike.items():
        rate = torch.zeros((), device=device)
        group = {"params": weights, "lr": rate, "weight_decay": decay, "factor": factor}
        groups[by_muon].append(group)
    return [
        Muon(some) if by_muon else AdamW(some, fused=True, capturable=capturable)
        for by_muon, some in groups.items()
    ]


class Muon(torch.optim.Optimizer):
    """Jordan et al. (2024): momentum whose update has its singular values brought near 1.

    Unlike ``torch.optim.Muon`` it takes filters, and works in float32, as suits a CPU.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        """Take groups that each have their ``params``, ``lr`` and ``weight_decay``."""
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
                update = orthogonalized(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                update *= UPDATE_RMS * max(update.shape) ** 0.5
                update = update.reshape(weight.shape).add(weight, alpha=group["weight_decay"])
                weight.sub_(group["lr"] * update)


def orthogonalized(matrix: Tensor) -> Tensor:
    """Bring all but the tiniest singular values to between 0.65 and 1.25, keeping the vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.mT).mT
    a, b, c = QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        square = x @ x.mT
        x = x.addmm(square.addmm(square, square, beta=b, alpha=c), x, beta=a)
    return x

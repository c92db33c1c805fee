"""Which optimiser, weight decay and share of the learning rate each parameter gets."""

from collections import defaultdict

import torch
from torch.optim import AdamW, Optimizer

from fastvrf.methods.method import Method
from fastvrf.training.config import Config
from fastvrf.training.muon import Muon


def build_optimisers(
    model: Method, config: Config, device: torch.device, capturable: bool
) -> list[Optimizer]:
    """Each group's ``lr`` is a tensor on the device, to be set to the rate times its ``factor``."""
    alike = defaultdict(list)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            matrix = weight.ndim > 1
            in_backbone = name.startswith("backbone.")
            by_muon = matrix and in_backbone and config.optimiser == "muon"
            decay = config.weight_decay if matrix else 0.0
            factor = model._rate_factor(name) * (config.backbone_rate if in_backbone else 1)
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

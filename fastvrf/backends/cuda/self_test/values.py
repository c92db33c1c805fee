"""Random values for the tensors of a self-test."""

import math

import torch
from torch import Tensor

from fastvrf.engine.shapes import POINTS


def away_from_zero_phase(name: str, values: Tensor) -> Tensor:
    """The values changed so that no phase is near 0, where a ReLU's gradient jumps."""
    if name == "bias":
        return values + values.sign()
    return values / 64 if name in POINTS else values


def partly_remote(name: str, values: Tensor) -> Tensor:
    """The values with every third point moved far from the others, and near each other."""
    if name in POINTS:
        values[..., ::3, 0] += 16
    return values


def random_values(name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
    """Values for a tensor, on the CPU, that keep every operator well conditioned."""
    normal = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
    match name.removeprefix("covariance."):
        case "x" | "x2" | "query":
            return normal / math.sqrt(shape[-1])
        case "gram":
            return normal @ normal.mT / shape[-1]
        case "triangle":
            return normal.tril(-1) / (2 * math.sqrt(shape[-1])) + torch.eye(shape[-1], device="cpu")
        case "mask":
            if len(shape) > 1 and shape[0] > 1:  # a short task, which may take another route
                normal[-1, ..., 8:] = 1
            return normal < 1
        case "raw_weight":
            return normal.relu()
        case "signs":
            return normal.sign()
        case "lengths":
            return 16 * normal.sigmoid() + 8
        case "means":
            return normal / 5
        case "variances":
            return normal.sigmoid() / 30
        case "std" | "ridge" | "lengthscale" | "sample_weight":
            return normal.sigmoid() + 0.5
    return normal.sigmoid() if name == "covariance.weights" else normal

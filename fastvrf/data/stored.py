"""Inputs that are stored whole, as bytes that stand for 0 to 1 or as floats."""

import torch
from torch import Tensor

from fastvrf.data.episodes import Embed


def floats(inputs: Tensor) -> Tensor:
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs


def embed_all(embed: Embed, inputs: Tensor) -> Tensor:
    """In batches whose activations stay in a CPU's cache, or in a small GPU's memory."""
    most, values = (32, 2**19) if inputs.is_cpu else (1024, 2**24)
    batch = max(1, min(most, values // inputs[0].numel()))
    return torch.cat([embed(floats(part)) for part in inputs.split(batch)])

"""Class numbers as rows of targets."""

import torch
from torch import Tensor


def one_hot(numbers: Tensor, like: Tensor) -> Tensor:
    """With the classes and dtype of ``like``. ``F.one_hot`` may read the numbers on the host."""
    return (numbers[..., None] == torch.arange(like.shape[-1], device=like.device)).to(like.dtype)

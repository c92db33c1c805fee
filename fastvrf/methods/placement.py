"""A module's device, dtype and mode, and how to give them to tensors and to new layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

from fastvrf.data.tensors import to_device_async


def first_weight(module: nn.Module) -> Tensor:
    """Return a real tensor that has the module's device and dtype."""
    tensors = chain(module.parameters(), module.buffers(), [torch.empty(0)])
    return next(tensor for tensor in tensors if tensor.is_floating_point())


def for_module(module: nn.Module, tensor: Tensor) -> Tensor:
    """Move a tensor to the module's device and, if it is real, convert it to the module's dtype."""
    like = first_weight(module)
    if tensor.is_floating_point():
        tensor = tensor.to(like.dtype)
    return to_device_async(tensor, like.device)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put the module in evaluation mode for the block, and then give each layer its mode back."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


@contextmanager
def like_weights(module: nn.Module) -> Iterator[None]:
    """Give whatever the block adds to the module the module's device, dtype and mode."""
    like = first_weight(module)
    earlier_layers = set(module.modules())
    with torch.inference_mode(False):
        yield
        module.to(like.device, torch.float64 if like.dtype == torch.float64 else None)
    for layer in set(module.modules()) - earlier_layers:
        layer.training = module.training

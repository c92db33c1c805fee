"""Frozen parts of a backbone keep their buffers, such as batch norm's statistics."""

from collections.abc import Iterator

from torch import nn


def frozen_layers(module: nn.Module, within_frozen: bool = False) -> Iterator[nn.Module]:
    """Yield the module's layers that are frozen, and the module itself if it is.

    A layer is frozen if none of its parameters takes a gradient. One with no parameters is frozen
    if the module that holds it is.
    """
    trained = [weight.requires_grad for weight in module.parameters()]
    frozen = not any(trained) if trained else within_frozen
    if frozen:
        yield module
    for child in module.children():
        yield from frozen_layers(child, frozen)


def hold_frozen_buffers(module: nn.Module) -> None:
    """Put in evaluation mode each layer that has buffers and is frozen."""
    for layer in frozen_layers(module):
        if list(layer.buffers(recurse=False)):
            layer.training = False

"""Frozen parts of a backbone keep their buffers, such as batch norm's statistics."""

from torch import nn


def hold_frozen_buffers(module: nn.Module, within_frozen: bool = False) -> None:
    """Put in evaluation mode each layer that has buffers and is frozen.

    A layer is frozen if none of its parameters takes a gradient. One with no parameters is frozen
    if the module that holds it is.
    """
    trained = [weight.requires_grad for weight in module.parameters()]
    frozen = not any(trained) if trained else within_frozen
    if frozen and list(module.buffers(recurse=False)):
        module.training = False
    for child in module.children():
        hold_frozen_buffers(child, frozen)

"""What bytes mean in inputs, and how a task's tensors reach their device."""

import torch
from torch import Tensor


def byte_vectors_to_float(inputs: Tensor, batch_dims: int = 1) -> Tensor:
    """Convert vectors of bytes, such as fingerprints, to the same numbers in float32.

    Images of bytes are left for ``scale_byte_images``, and other dtypes as they are.

    Args:
        inputs: a batch of inputs.
        batch_dims: how many dimensions come before those of one input.
    """
    is_vector = inputs.ndim == batch_dims + 1
    return inputs.float() if inputs.dtype == torch.uint8 and is_vector else inputs


def scale_byte_images(inputs: Tensor) -> Tensor:
    """Convert bytes to floats from 0 to 1, and leave inputs of other dtypes as they are."""
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs


def to_device_async(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device, without waiting for the work that a GPU has queued."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)

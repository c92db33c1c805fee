"""A file's bytes as a tensor, which is how a fitted model holds a file."""

import numpy as np
import torch
from torch import Tensor


def bytes_to_tensor(content: bytes) -> Tensor:
    """Copy bytes to a ``uint8`` tensor, ``[len(content)]``."""
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())  # torch's refuses b""


def tensor_to_bytes(tensor: Tensor) -> bytes:
    """Return the bytes that ``bytes_to_tensor`` was given."""
    return tensor.numpy().tobytes()

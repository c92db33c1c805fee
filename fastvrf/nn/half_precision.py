"""Modules in float16 or bfloat16: they compute in float32 where they must, and return half."""

import torch
from torch import Tensor


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which to compute with values of this one: float32, or a wider one."""
    return torch.promote_types(dtype, torch.float32)


def at_least_float32(tensor: Tensor) -> Tensor:
    """Convert a tensor in half precision to float32, and leave a wider one as it is."""
    return tensor.to(compute_dtype(tensor.dtype))


def match_half_precision(result: Tensor, weight: Tensor) -> Tensor:
    """Convert a result to the dtype of a module's weight, if that is float16 or bfloat16."""
    return result.to(weight.dtype) if weight.itemsize == 2 else result

"""Random frequencies and biases for kernels of unit lengthscale, from torch's global generator."""

import math

import torch
from torch import Tensor

from fastvrf.nn.half_precision import at_least_float32, compute_dtype


def orthogonal_draws(bases: int, width: int) -> Tensor:
    """Draw standard normal rows that are at right angles within each block of ``width`` rows.

    The result is ``[bases, width]``. See Yu et al., "Orthogonal Random Features", 2016.
    """
    block_rows = min(bases, width)
    blocks = math.ceil(bases / block_rows)
    normal = at_least_float32(torch.randn(blocks, width, block_rows))
    frames, triangles = torch.linalg.qr(normal)
    signs = triangles.diagonal(dim1=-2, dim2=-1).sign()  # without them, QR favors some directions
    lengths = normal.norm(dim=-2)  # independent of the frames, and distributed as a row's must be
    draws = (frames * (signs * lengths)[:, None]).mT.reshape(-1, width)[:bases]
    return draws.contiguous().to(torch.get_default_dtype())


def matern_draws(bases: int, width: int, nu: float) -> Tensor:
    """Draw rows from the Matérn kernel's spectrum: Student's t with 2ν degrees of freedom.

    The result is ``[bases, width]``.
    """
    concentration = torch.tensor(float(nu), dtype=compute_dtype(torch.get_default_dtype()))
    inverse_variance = torch.distributions.Gamma(concentration, concentration).sample((bases, 1))
    normal = torch.randn(bases, width)
    largest = torch.finfo(normal.dtype).max  # the tails reach past float16's
    return (normal * inverse_variance.rsqrt()).clamp(-largest, largest).to(normal.dtype)


def uniform_biases(bases: int, like: Tensor | None = None) -> Tensor:
    """Draw ``[bases]`` phases, uniform on [0, 2π), in the dtype and on the device of ``like``."""
    biases = torch.empty(bases) if like is None else like.new_empty(bases)
    return biases.uniform_(0, math.tau)

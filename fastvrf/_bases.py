"""The ways to give random Fourier bases, beside a matrix."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

ROUNDS = 3  # of random signs and a Hadamard transform
# With signs alone a row's entries lie on a grid, whose step falls as 1 / √p, and some are exactly
# 0: distant points would keep a covariance. S₃ varies in size by this over √p, which blurs it away.
BLUR = 1.6
SIZES = 1 << 14  # that an entry of S₃ may have


class HadamardDraws(NamedTuple):
    """Structured orthogonal draws, accepted as ``omega`` and as the ``draws`` of ``GaussianBases``.

    They stand for a ``[D, d]`` matrix of nearly standard normal numbers that is never built: a
    feature costs log d operations in place of d (Yu et al., Orthogonal Random Features, 2016).
    Points are padded to p, a power of two of at least 64. Each block of p rows is
    diag(lengths) H S₃ H S₂ H S₁, where H is the orthonormal Hadamard matrix and each S a diagonal
    of signs. Those of S₃ vary a little in size, which keeps a row's entries off a grid. All tasks
    share the draws, and they are not learned. Below a width of about 64, dense draws are faster.

    Attributes:
        signs: the diagonals of S₁, S₂ and S₃, block after block: ``[3, D rounded up to p]``.
        lengths: of the rows, ``[D]``.
        width: d, that of the points.

    Example:
        >>> draws, bias = HadamardDraws.sample(4096, 256), 2 * torch.pi * torch.rand(4096)
        >>> rff_gram(torch.randn(25, 256) / 16, draws, bias).shape
        torch.Size([25, 25])
    """

    signs: Tensor
    lengths: Tensor
    width: int

    @classmethod
    def sample(
        cls,
        count: int,
        width: int,
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Self:
        """Draws to use in place of ``torch.randn(count, width)``.

        Args:
            count: D, the number of features.
            width: d, that of the points.
            generator: of the random numbers; by default torch's own.
            dtype: a floating point type; by default torch's default.
            device: where the draws are made; by default torch's default.
        """
        for name, size in ("count", count), ("width", width):
            if isinstance(size, bool) or not hasattr(size, "__index__"):
                raise TypeError(f"{name} is of type {type(size).__name__}; it must be an integer")
            if size < 1:
                raise ValueError(f"{name} is {size}; it must be at least 1")
        count, width = int(count), int(width)
        dtype = dtype or torch.get_default_dtype()
        if not dtype.is_floating_point:
            raise TypeError(f"dtype is {dtype}; it must be real floating point")
        options: dict[str, Any] = {"generator": generator, "device": device}
        shape = ROUNDS, padded_count(count, width)
        codes = torch.randint(2 * SIZES, shape, dtype=torch.int32, **options)  # sign, then size
        normal = torch.randn(count, dtype=torch.promote_types(dtype, torch.float32), **options)
        # Wilson and Hilferty's χ²: from 64 degrees of freedom on, its distribution is within 2e-4.
        size = block_size(width)
        variance = 2 / (9 * size)
        squares = size * (1 - variance + variance**0.5 * normal) ** 3
        signs = (2 * (codes & 1) - 1).to(normal.dtype)
        signs[-1] *= _blurred_ones((codes[-1] >> 1).to(normal.dtype) / SIZES, size)
        return cls(signs.to(dtype), squares.sqrt().to(dtype), width)

    def dense(self) -> Tensor:
        """The matrix that these draws stand for, ``[D, d]``."""
        dtype = torch.promote_types(self.lengths.dtype, torch.float32)
        axes = torch.eye(self.width, dtype=dtype, device=self.lengths.device)
        return products_with(self, axes).T.contiguous().to(self.lengths.dtype)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """The same draws on another device or in another dtype.

        Args:
            args: what ``torch.Tensor.to`` takes by position.
            kwargs: and by name.
        """
        signs = self.signs.to(*args, **kwargs)
        lengths = self.lengths.to(*args, **kwargs)
        return self._replace(signs=signs, lengths=lengths)


class GaussianBases(NamedTuple):
    """Frequencies drawn from a diagonal Gaussian, accepted wherever ``omega`` is.

    Stands for ``mean[..., None, :] + std[..., None, :] * draws``. The native backends never build
    that tensor, so tasks that share their draws cost no more memory than one.

    Attributes:
        mean: of the Gaussian, ``[..., d]``.
        std: its standard deviation, ``[..., d]``.
        draws: standard normal numbers, ``[..., D, d]``; usually one ``[D, d]`` for all tasks. Or
            ``HadamardDraws``.
    """

    mean: Tensor
    std: Tensor
    draws: Tensor | HadamardDraws


Bases = Tensor | HadamardDraws | GaussianBases
torch.serialization.add_safe_globals([HadamardDraws])  # so that they load as dense draws do


def block_size(width: int) -> int:
    """p, the rows in a block of ``HadamardDraws``."""
    size = 64
    while size < width:
        size *= 2
    return size


def padded_count(count: int, width: int) -> int:
    """The number of bases, rounded up to whole blocks."""
    size = block_size(width)
    return (count + size - 1) // size * size


def rows_of(draws: HadamardDraws, rows: slice) -> HadamardDraws:
    """The draws of a slice of the bases, which must start at a block."""
    start, stop, _ = rows.indices(len(draws.lengths))
    signs = draws.signs[:, start : padded_count(stop, draws.width)]
    return HadamardDraws(signs, draws.lengths[start:stop], draws.width)


def products_with(draws: HadamardDraws, points: Tensor) -> Tensor:
    """points drawsᵀ, by the definition: ``[..., d]`` to ``[..., D]``."""
    size = block_size(draws.width)
    blocks = torch.nn.functional.pad(points, (0, size - draws.width))[..., None, :]
    for signs in draws.signs:
        blocks = _times_hadamard(blocks * signs.reshape(-1, size))
    return blocks.flatten(-2)[..., : draws.lengths.shape[0]] * size ** (-ROUNDS / 2) * draws.lengths


def _blurred_ones(uniform: Tensor, size: int) -> Tensor:
    """Numbers near 1, whose mean square is 1 in each block, so that rows keep their lengths."""
    blocks = 1 + BLUR / size**0.5 * (2 * uniform.view(-1, size) - 1)
    return (blocks * blocks.square().mean(1, keepdim=True).rsqrt()).flatten()


def _times_hadamard(rows: Tensor) -> Tensor:
    """``[..., p]`` times √p H. Each stage takes the index's highest bit, and puts it last."""
    span = 1
    while span < rows.shape[-1]:
        a, b = rows.chunk(2, -1)
        rows = torch.stack([a + b, a - b], -1).flatten(-2)
        span *= 2
    return rows

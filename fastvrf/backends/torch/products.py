"""Matrix products that keep float32's accuracy, whatever autocast and torch's matmul flags say.

Autocast leaves alone an operation that is given its output, as every product here is. The flags
belong to the whole process, and are only read: where they let a product round its operands, it is
given slices of them that are too short to be rounded.
"""

import torch
from torch import Tensor

SIGNIFICANT_BITS = {"tf32": 11, "bf16": 8}
RUN = 128  # terms that are summed from zero: tensor cores round their running sum toward zero
BAND = 128  # the fewest rows in a band of a gram's lower half
BANDS = 4


def kept_bits(like: Tensor) -> int | None:
    """How many bits of such an operand torch's products are sure to keep, or None for all."""
    if like.dtype != torch.float32 or like.is_mps:
        return None
    if not like.is_cuda:
        return SIGNIFICANT_BITS.get(torch.backends.mkldnn.matmul.fp32_precision)  # type: ignore[attr-defined]
    bits = SIGNIFICANT_BITS.get(torch.backends.cuda.matmul.fp32_precision)
    return bits if bits and torch.cuda.get_device_capability(like.device) >= (8, 0) else None


def product(a: Tensor, b: Tensor) -> Tensor:
    """``[T, n, k]`` times ``[T, k, m]``."""
    result = a.new_empty(*a.shape[:2], b.shape[2])
    out = result
    if b.stride(0) == 0 and a.is_contiguous():  # tasks that share b become rows
        out = result.view(1, -1, b.shape[2])
        a = a.view(1, -1, a.shape[2])
        b = b[:1]
    bits = kept_bits(a)
    if bits is None:
        torch.bmm(a, b, out=out)
        return result
    out.zero_()
    part = torch.empty_like(out)
    for left, right in zip(a.split(RUN, 2), b.split(RUN, 1), strict=True):
        out += _sliced_product(part, _slices(left, bits), _slices(right, bits))
    return result


def add_lower_gram(total: Tensor, a: Tensor) -> None:
    """Add a aᵀ on and below the diagonal. What lies above it is for ``mirrored`` to replace."""
    n = a.shape[1]
    bands = min(max(n // BAND, 1), BANDS)
    for band in range(bands):
        start = n * band // bands
        stop = n * (band + 1) // bands
        total[:, start:stop, :stop].add_(product(a[:, start:stop], a[:, :stop].mT))


def _slices(operand: Tensor, bits: int) -> list[Tensor]:
    """Numbers of this many bits, largest first, whose sum is the operand to about 24 bits."""
    slices: list[Tensor] = []
    unit = 1 << (24 - bits)
    for _ in range(round(24 / bits)):  # a slice's sign is worth one more bit
        if slices:
            operand = operand - slices[-1]
        nearest = (operand.view(torch.int32) + unit // 2).bitwise_and_(-unit).view(torch.float32)
        slices.append(torch.where(operand.isnan(), operand, nearest))  # the carry can lose a NaN
    return slices


def _sliced_product(out: Tensor, left: list[Tensor], right: list[Tensor]) -> Tensor:
    """The products of slices that matter to float32, smallest first."""
    beta = 0
    for order in reversed(range(len(left))):
        for index in range(order + 1):
            out.baddbmm_(left[index], right[order - index], beta=beta)
            beta = 1
    return out

"""A model of a GPU's arithmetic, for the operations where Triton's interpreter differs from it."""

import numpy as np

DOUBLE_TO_SINGLE = np.uint64(~(2**29 - 1) % 2**64)  # the bits of a float64 that a float32 has


def to_tf32(x: np.ndarray) -> np.ndarray:
    """What a tensor core reads of a float32: it ignores the last 13 bits."""
    return (x.view(np.uint32) & 0xFFFFE000).view(np.float32)


def tensor_core(a: np.ndarray, b: np.ndarray, total: np.ndarray, step: int) -> np.ndarray:
    """total + a b, rounded towards zero after each instruction's ``step`` exact products."""
    a, b, total = a.astype(np.float64), b.astype(np.float64), total.astype(np.float64)
    bits = total.view(np.uint64)
    for start in range(0, len(b), step):
        total += a[:, start : start + step] @ b[start : start + step]
        bits &= DOUBLE_TO_SINGLE
    return total.astype(np.float32)


def fma(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """x y + z, with the product unrounded."""
    if z.dtype == np.float32:
        return (np.multiply(x, y, dtype=np.float64) + z).astype(np.float32)
    (x_high, x_low), (y_high, y_low), product = _halves(x), _halves(y), x * y
    error = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    return product + z + np.where(np.isfinite(error), error, 0)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    scaled = x * (2**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high

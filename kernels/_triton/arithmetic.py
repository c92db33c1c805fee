"""Products and cosines on a tile, at float32's accuracy and with no local memory."""

import triton
import triton.language as tl


@triton.jit
def rounded(x: tl.tensor) -> tl.tensor:
    """The nearest number of 11 bits, which TF32 holds exactly. A NaN may become 0."""
    bits = (x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def split(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """x as high + low, for the tensor cores' TF32."""
    high = rounded(x)
    return high, x - high


@triton.jit
def high_half(x: tl.tensor) -> tl.tensor:
    """``rounded``, for a product that has no low half to carry a NaN."""
    return tl.fma(x, 0.0, rounded(x))


@triton.jit
def add_outside(total: tl.tensor, product: tl.tensor) -> tl.tensor:
    """total + product. Triton would fold a plain sum into the product's own chain of roundings."""
    return tl.fma(product, 1.0, total)


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """a b, from zero: tensor cores round towards zero, so long sums must be kept outside them.

    "full" is Triton's "tf32x3" without its repair of infinities, which costs two instructions for
    each element of the result. An infinite operand gives NaN. "fast" rounds a to 11 bits, and
    keeps the digits of b, whose terms may cancel.
    """
    if PRECISION == "ieee":
        total = tl.dot(a, b, input_precision="ieee", out_dtype=a.dtype)
        if a.dtype == tl.float32:  # so that the caller may use a plain sum
            total = add_outside(0.0, total)
    else:
        b_high, b_low = split(b)
        if PRECISION == "fast":
            a_high = high_half(a)
            total = tl.dot(a_high, b_low, input_precision="tf32")
        else:
            a_high, a_low = split(a)
            total = tl.dot(a_low, b_high, input_precision="tf32")
            total = tl.dot(a_high, b_low, total, input_precision="tf32")
        total = tl.dot(a_high, b_high, total, input_precision="tf32")
    return total


@triton.jit
def without_turns(phase: tl.tensor) -> tl.tensor:
    """A float64 phase less the nearest multiple of 2π."""
    turns = tl.floor(phase * tl.full((), 0.15915494309189535, tl.float64) + 0.5)
    phase = tl.fma(turns, tl.full((), -6.283185307179586, tl.float64), phase)
    return tl.fma(turns, tl.full((), -2.4492935982947064e-16, tl.float64), phase)


@triton.jit
def shrink(phase: tl.tensor) -> tl.tensor:
    """Take whole turns, in float64, off the float32 phases that pass 2¹⁶. Most tiles have none."""
    if phase.dtype == tl.float32:  # noqa: SIM102  (settled when compiling, unlike the next)
        if tl.max(tl.abs(phase)) > 65536.0:
            rest = without_turns(phase.to(tl.float64)).to(tl.float32)
            rest = tl.where(tl.abs(rest) > 65536.0, 0.0, rest)  # past 1e20: keep it a cosine
            phase = tl.where(tl.abs(phase) > 65536.0, rest, phase)
    return phase


@triton.jit
def half_turns(phase: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """r in [-π/2, π/2] and the sign bit of (-1)ᵏ, where phase = r + kπ."""
    shifted = tl.fma(phase, 0.318309886, 12582912.0)  # adding 1.5 · 2²³ leaves k in the low bits
    k = shifted - 12582912.0
    r = tl.fma(k, 8.742278e-8, tl.fma(k, -3.14159274, phase))
    return r, shifted.to(tl.int32, bitcast=True) << 31


@triton.jit
def signed(x: tl.tensor, sign: tl.tensor) -> tl.tensor:
    return (x.to(tl.int32, bitcast=True) ^ sign).to(tl.float32, bitcast=True)


@triton.jit
def cos(phase: tl.tensor) -> tl.tensor:
    """The cosine of what ``shrink`` returns: within 2.5e-7 up to 1e15, NaN for NaN and infinity."""
    if phase.dtype == tl.float64:
        value = tl.cos(phase)
    else:
        r, sign = half_turns(phase)
        s = r * r
        series = tl.fma(tl.fma(s, -2.60679087e-7, 2.4761388e-5), s, -1.38883945e-3)
        series = tl.fma(tl.fma(series, s, 4.16666418e-2), s, -0.5)
        value = signed(tl.fma(series, s, 1.0), sign)
    return value


@triton.jit
def sin(phase: tl.tensor) -> tl.tensor:
    """The sine, with the cosine's range and error. The compiler shares their reduction."""
    if phase.dtype == tl.float64:
        value = tl.sin(phase)
    else:
        r, sign = half_turns(phase)
        s = r * r
        series = tl.fma(tl.fma(s, 2.59908893e-6, -1.98061796e-4), s, 8.33301153e-3)
        value = signed(tl.fma(tl.fma(series, s, -0.166666567) * s, r, r), sign)
    return value

"""From a tile of phases to its features, and how a kernel finds those among all the features.

With "sincos" a basis has two features. A matrix ``[T, R, F]`` then reaches a kernel as
``[T, 2 R, D]``, with rows of cosines and of sines in turn, so that both stay aligned.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._triton.arithmetic import cos, dot, shrink, sin
from fastvrf._triton.halves import dot_cosines
from fastvrf._triton.matrix import View


@triton.jit
def ready(phase: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """The phases as the functions below take them."""
    if ACTIVATION != "relu":
        phase = shrink(phase)
    return phase


@triton.jit
def activate(phase: tl.tensor, ACTIVATION: tl.constexpr, WHICH: tl.constexpr) -> tl.tensor:
    """``WHICH`` of each basis's features, before the scale: 0, or 1 for the sines."""
    if ACTIVATION == "relu":
        value = tl.where(phase < 0, 0.0, phase)  # NaN stays
    elif WHICH == 0:
        value = cos(phase)
    else:
        value = sin(phase)
    return value


@triton.jit
def pull_back(
    grad: tl.tensor,
    phase: tl.tensor,
    ACTIVATION: tl.constexpr,
    WHICH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """The share of the phases' gradient that comes from the gradient of those features."""
    if ACTIVATION == "relu":
        value = tl.where(phase <= 0, 0.0, grad)
    else:
        slope = -sin(phase) if WHICH == 0 else cos(phase)
        if ACTIVATION == "sincos" and PRECISION == "fast":  # as the other feature was rounded
            slope = slope.to(tl.float16).to(tl.float32)
        value = grad * slope
    return value


@triton.jit
def dot_features(
    z: tl.tensor, b: tl.tensor, ACTIVATION: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """z b. A ReLU has no bound, so float16 would not hold it."""
    return dot(z, b, PRECISION) if ACTIVATION == "relu" else dot_cosines(z, b, PRECISION)


@triton.jit
def rows_for(view: View, ACTIVATION: tl.constexpr, WHICH: tl.constexpr) -> View:
    """The rows of a matrix ``by_basis`` that hold ``WHICH`` of each basis's features."""
    STEP: tl.constexpr = 2 if ACTIVATION == "sincos" else 1
    start, stride = view.start + WHICH * view.row_stride, STEP * view.row_stride
    return View(start, stride, view.column_stride, view.rows >> (STEP - 1), view.columns)


def by_basis(tensor: Tensor, activation: str) -> Tensor:
    """``[T, R, F]`` as kernels take it. It may be a copy, of one task if all tasks share it."""
    if (count := features_per_basis(activation)) == 1:
        return tensor
    distinct = tensor if tensor.stride(0) else tensor[:1]
    return distinct.unflatten(2, (count, -1)).flatten(1, 2).expand(len(tensor), -1, -1)


def by_feature(tensor: Tensor, activation: str) -> Tensor:
    """The way back from ``by_basis``."""
    count = features_per_basis(activation)
    return tensor if count == 1 else tensor.unflatten(1, (-1, count)).flatten(2, 3)

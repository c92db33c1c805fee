"""Inner products and distances between points, for the formulas to build on.

Each function takes ``x2 is x`` to mean a self-gram, which it makes exactly symmetric.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf._torch_compat import always, is_traced, surely_none
from fastvrf.covariances.parameters import per_dimension

FEW_DIMENSIONS = 16

# Wider points expand r² as ‖x‖² + ‖x′‖² − 2 x · x′, which errs by about epsilon times the norms'
# sum, where direct differences err by epsilon times r². All are centered, and in lengthscales.
MOST_CANCELLATION = 16.0  # the norms' sum over max(r², 1) that costs a covariance a few epsilon
VANISHING_SQUARE = 256.0  # the r² past which k and its slope are under 1e-10, if r² is expanded
EXPANSION_ERROR = 2.0**-14  # a generous bound on an expanded r²'s error, over the norms' sum


class Profile(NamedTuple):
    """A covariance as a function of r², the squared distance in lengthscales. It is 1 at r² = 0.

    The slope's size must not grow with r², since backward passes find near pairs by their slopes.

    Attributes:
        name: by which the native kernels know it, and exported programs its operator.
        evaluate: takes r², which it may overwrite, and whether slopes are wanted. It gives k, and
            ∂k/∂r² or None. The torch backend runs it.
        needs_differences: whether even wide points are subtracted directly. They must if the slope
            is unbounded near 0, or if k has not vanished by ``VANISHING_SQUARE``, beyond which the
            rounding of an expanded square is left as it is.
        settings: the covariance's fields that are not tensors, if it has several profiles.
    """

    name: str
    evaluate: Callable[[Tensor, bool], tuple[Tensor, Tensor | None]]
    needs_differences: bool = False
    settings: tuple[tuple[str, Any], ...] = ()


def both(change: Callable[[Tensor], Tensor], x: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """Apply a change to both sets of points, which stay one tensor if they were."""
    changed = change(x)
    return changed, changed if x2 is x else change(x2)


def inner_products(x: Tensor, x2: Tensor) -> Tensor:
    """x x2ᵀ, ``[..., n, m]``."""
    products = x @ x2.mT
    return (products + products.mT) / 2 if x2 is x else products


def is_narrow(x: Tensor) -> bool:
    """Whether the points have few enough dimensions for direct differences, which are accurate."""
    return always(x.shape[-1] > 0) and always(x.shape[-1] <= FEW_DIMENSIONS)


def has_canceled(squares: Tensor, norms: Tensor) -> Tensor:
    """Which expanded r² have lost digits that matter, given each pair's ‖x‖² + ‖x′‖²."""
    lost = norms > MOST_CANCELLATION * squares.clamp(min=1)
    return lost & (squares < VANISHING_SQUARE + EXPANSION_ERROR * norms)


def lags(x: Tensor, x2: Tensor) -> Iterator[Tensor]:
    """x − x′ in each dimension in turn, ``[..., n, m]``."""
    for p in range(x.shape[-1]):
        yield x[..., :, None, p] - x2[..., None, :, p]


def centered(x: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """Both sets moved to the middle of x, so that distance from the origin costs no digits.

    In each dimension the middle is a median of three medians of three evenly spaced points. Those
    that are not finite are left out. Between two points, the first of x2 decides.
    """
    n = x.shape[-2]
    odd = torch.arange(1, 18, 2, device=x.device)
    rows = torch.maximum(odd * n, odd * 3) // 18  # no branch on n, which a graph may leave open
    padded = torch.nn.functional.pad(x.detach(), (0, 0, 0, 1))  # x may be empty
    own = padded.index_select(-2, rows.clamp(max=n - 1).clamp(min=0))
    decider = x2.detach()[..., :1, :].sum(-2, keepdim=True)  # and so may x2
    samples = torch.where(((rows < n) | (rows < 2))[:, None], own, decider)
    samples = samples.nan_to_num(torch.nan, torch.nan, torch.nan)  # for infinity too
    center = _median(*_median(*samples.split(3, -2)).split(1, -2)).nan_to_num(0)
    return both(lambda points: points - center, x, x2)


def _median(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The elementwise median or, where some are NaN, one of the others."""
    return a.fmin(b).fmax(a.fmax(b).fmin(c))


def squared_distances(x: Tensor, x2: Tensor, scales: Tensor | float) -> Tensor:
    """‖scales ⊙ (x − x′)‖², where the scales are a number, ``[..., 1]`` or ``[..., d]``."""
    if is_narrow(x):
        return squared_differences(x, x2, scales)
    return _wide_squares(x, x2, scales)[0]


def squared_distances_and_phases(
    x: Tensor, x2: Tensor, scales: Tensor, frequencies: Tensor
) -> tuple[Tensor, Tensor]:
    """``squared_distances`` and ``phases``, both mended for the pairs that have canceled."""
    if is_narrow(x):
        return squared_differences(x, x2, scales), phases(x, x2, frequencies)
    squares, canceled = _wide_squares(x, x2, scales)
    waves = phases(x, x2, frequencies)
    if canceled is None:
        return squares, waves
    if x.is_mps:
        exact = _total(_scaled_lags(x, x2, frequencies))
    else:
        exact = phases(*both(Tensor.double, x, x2), frequencies.double()).to(waves.dtype)
    return squares, torch.where(canceled, exact, waves)


def _wide_squares(x: Tensor, x2: Tensor, scales: Tensor | float) -> tuple[Tensor, Tensor | None]:
    """Expanded squares, with those that have canceled taken from float64, and which those are.

    Direct differences would have autograd keep n × m × d numbers, so only MPS takes them.
    """
    squares, norms = _expanded_squares(x, x2, scales)
    if squares.dtype == torch.float64:
        return squares, None
    canceled = has_canceled(squares.detach(), norms.detach())
    if x2 is x:
        canceled = canceled & ~torch.eye(x.shape[-2], dtype=torch.bool, device=x.device)
    if surely_none(canceled):
        return squares, None
    if x.is_mps:
        exact = squared_differences(x, x2, scales)
    else:
        # The two sides' gradients of the scales cancel, so they must meet in float64.
        scales = scales.double() if isinstance(scales, Tensor) else scales
        exact = _expanded_squares(*both(Tensor.double, x, x2), scales)[0].to(squares.dtype)
    return torch.where(canceled, exact, squares), canceled


def _expanded_squares(x: Tensor, x2: Tensor, scales: Tensor | float) -> tuple[Tensor, Tensor]:
    """‖x‖² + ‖x′‖² − 2 x · x′ of the centered and scaled points, and ‖x‖² + ‖x′‖²."""
    x, x2 = both(lambda points: points * per_dimension(scales), *centered(x, x2))
    each, each2 = both(lambda points: points.square().sum(-1), x, x2)
    norms = each[..., None] + each2[..., None, :]
    squares = norms - 2 * inner_products(x, x2)
    if x2 is x:  # a product, so that a point with a NaN keeps it
        squares = squares * (1 - torch.eye(x.shape[-2], dtype=x.dtype, device=x.device))
    # A plain clamp would lose second derivatives.
    return squares - squares.detach().clamp(max=0), norms


def squared_differences(x: Tensor, x2: Tensor, scales: Tensor | float) -> Tensor:
    """``squared_distances`` from direct differences, at any width."""
    if always(x.shape[-1] == 0):
        return inner_products(*both(lambda points: points * per_dimension(scales), x, x2))
    return _total(lag.square() for lag in _scaled_lags(x, x2, scales))


def inverse(lengthscale: Tensor | float, x: Tensor) -> Tensor | float:
    """1 / lengthscale, with no fewer digits than the points have."""
    if not isinstance(lengthscale, Tensor):
        return 1 / float(lengthscale)
    return 1 / lengthscale.to(torch.promote_types(lengthscale.dtype, x.dtype))


def phases(x: Tensor, x2: Tensor, frequencies: Tensor) -> Tensor:
    """frequencies · (x − x′), up to whole turns."""
    if is_narrow(x):
        return _total(_scaled_lags(x, x2, frequencies))
    dtype = torch.promote_types(x.dtype, frequencies.dtype)

    def phase_of(points: Tensor) -> Tensor:
        phase = (points * per_dimension(frequencies)).sum(-1)
        return (phase - math.tau * (phase.detach() / math.tau).round()).to(dtype)

    # Whole turns go in float64, or close points would lose the digits of their difference.
    wide = (x, x2) if x.is_mps else both(Tensor.double, x, x2)
    each, each2 = both(phase_of, *centered(*wide))
    return each[..., None] - each2[..., None, :]


def _scaled_lags(x: Tensor, x2: Tensor, factors: Tensor | float) -> Iterator[Tensor]:
    """factors ⊙ (x − x′), in parts ``[..., n, m, some dimensions]``."""
    each = torch.atleast_1d(factors) if isinstance(factors, Tensor) else x.new_ones(1) * factors
    parts = x[..., :, None, :], x2[..., None, :, :], each[..., None, None, :]
    if is_traced():  # a loop would fix the width
        yield (parts[0] - parts[1]) * parts[2]
        return
    width = torch.broadcast_shapes(*[part.shape[-1:] for part in parts])
    columns = [part.expand(*part.shape[:-1], *width).split(1, -1) for part in parts]
    for first, second, factor in zip(*columns, strict=True):
        yield (first - second) * factor


def _total(parts: Iterator[Tensor]) -> Tensor:
    """The sum of ``_scaled_lags``'s parts, over all dimensions."""
    total = next(parts)
    for part in parts:
        total = total + part
    return total.sum(-1)

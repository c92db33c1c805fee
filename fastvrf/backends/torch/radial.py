"""The radial covariances in torch operations. ``docs/architecture.md`` derives the gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from fastvrf._cholesky import mirrored
from fastvrf._torch_compat import may_wait_for
from fastvrf.backends.torch.near_pairs import NearPairs, canceled_pairs, steep_pairs
from fastvrf.backends.torch.products import product
from fastvrf.covariances import geometry
from fastvrf.covariances.geometry import Profile, both, centered
from fastvrf.engine.interface import Radial, RadialGradients, RadialGram


@dataclass(slots=True)
class RadialPairs:
    """The radial half of ``Pairs``, for any profile."""

    x: Tensor
    x2: Tensor | None
    tile_numbers: int

    def radial(self, covariance: Radial, keep: bool) -> RadialGram:
        x, x2 = self.x, self._others()
        if covariance.takes_differences(x):
            squares = _narrow_squares(x, x2, covariance.scales)
            waves = _phases(x, x2, covariance.frequencies)
        else:
            squares, waves = self._wide_squares_and_phases(covariance)
        gram, slopes = covariance.profile.evaluate(squares, keep)
        turns = None
        if waves is not None:
            turns = waves.sin().mul_(gram).neg_() if keep else None
            gram.mul_(waves.cos_())
            if slopes is not None:
                slopes.mul_(waves)
        if self.x2 is not None:
            return RadialGram(gram, slopes, turns)
        if slopes is not None:
            slopes.diagonal(dim1=1, dim2=2).zero_()
        return RadialGram(mirrored(gram), slopes, turns)

    def radial_gradients(
        self, covariance: Radial, grad: Tensor, slopes: Tensor, turns: Tensor | None
    ) -> RadialGradients:
        x, x2 = self.x, self._others()
        if covariance.takes_differences(x):
            return self._both_sides(_narrow_side, covariance, x, x2, grad, slopes, turns)
        if not may_wait_for(x):  # float64 has the digits to spare for every pair
            points = centered(*both(Tensor.double, x, x2))
            wide = self._both_sides(_wide_side, covariance, *points, grad.double(), slopes, turns)
            return RadialGradients._make(None if t is None else t.to(x.dtype) for t in wide)
        points = centered(x, x2)
        norms = both(lambda side: (side * covariance.scales[:, None]).square_().sum(2), *points)
        places = steep_pairs(slopes, *norms, partial(_slopes, covariance.profile))
        if places is None or len(places) == 0:
            return self._both_sides(_wide_side, covariance, *points, grad, slopes, turns)
        rest = grad.index_put(places.unbind(1), grad.new_zeros(()))
        total = self._both_sides(_wide_side, covariance, *points, rest, slopes, turns)
        near = NearPairs(x, x2, covariance, places, self.tile_numbers)
        for name, term in near.gradients(grad, slopes, turns)._asdict().items():
            if name == "x2" and self.x2 is None:
                total.x.add_(term)
            elif term is not None:
                getattr(total, name).add_(term)
        return total

    def radial_matmul(self, covariance: Radial, values: Tensor) -> None:
        """None, since torch's operations fuse nothing: the operator takes tiles of the gram."""

    def _wide_squares_and_phases(self, covariance: Radial) -> tuple[Tensor, Tensor | None]:
        """Squared distances and phases from one product, mended where that cancels."""
        _, scales, frequencies = covariance
        x, x2 = self.x, self._others()
        if not may_wait_for(x):  # as for the gradients
            points = both(Tensor.double, x, x2)
            squares, _, _ = _expanded_squares(*points, scales)
            waves = _phases(*points, frequencies)
            return squares.to(x.dtype), None if waves is None else waves.to(x.dtype)
        squares, *norms = _expanded_squares(x, x2, scales)
        waves = _phases(x, x2, frequencies)
        if (places := canceled_pairs(squares, *norms)) is not None:
            NearPairs(x, x2, covariance, places, self.tile_numbers).replace(squares, waves)
        return squares, waves

    def _both_sides(
        self,
        one_side: Callable[..., RadialGradients],
        covariance: Radial,
        x: Tensor,
        x2: Tensor,
        grad: Tensor,
        slopes: Tensor,
        turns: Tensor | None,
    ) -> RadialGradients:
        """The gradients for x and for x2, each by ``one_side``, with the parameters' summed."""
        if self.x2 is None:
            grad = grad + grad.mT
        pulls = grad * slopes  # the gradient of the squared distances
        twists = None if turns is None else grad * turns  # and of the phases
        first = one_side(covariance, x, x2, pulls, twists)
        if self.x2 is None:
            return first
        second = one_side(covariance, x2, x, pulls.mT, None if twists is None else -twists.mT)
        if first.frequencies is not None and second.frequencies is not None:
            first.frequencies.add_(second.frequencies)
        return first._replace(x2=second.x, scales=first.scales + second.scales)

    def _others(self) -> Tensor:
        """The second set of points, which for a self-gram is x."""
        return self.x if self.x2 is None else self.x2


def _narrow_squares(x: Tensor, x2: Tensor, scales: Tensor) -> Tensor:
    """The squared distances from direct differences, a dimension at a time."""
    squares = x.new_zeros(*x.shape[:2], x2.shape[1])
    for p, lag in enumerate(geometry.lags(x, x2)):
        squares.addcmul_(lag.mul_(scales[:, p, None, None]), lag)
    return squares


def _expanded_squares(x: Tensor, x2: Tensor, scales: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The squared distances from one product, and both sides' squared norms about the center."""
    x, x2 = both(lambda points: points * scales[:, None], *centered(x, x2))
    norms, norms2 = both(lambda points: points.square().sum(2), x, x2)
    squares = product(x, x2.mT).mul_(-2).add_(norms[:, :, None] + norms2[:, None])
    if x2 is x:  # a product, so that a point with a NaN keeps it
        squares.diagonal(dim1=1, dim2=2).mul_(0)
    return squares.clamp_(min=0), norms, norms2


def _phases(x: Tensor, x2: Tensor, frequencies: Tensor | None) -> Tensor | None:
    return None if frequencies is None else geometry.phases(x, x2, frequencies)


def _slopes(profile: Profile, squares: Tensor) -> Tensor:
    """The profile's slopes at these squared distances, which are overwritten."""
    _, slopes = profile.evaluate(squares, True)
    assert slopes is not None
    return slopes


def _wide_side(
    covariance: Radial, x: Tensor, x2: Tensor, pulls: Tensor, twists: Tensor | None
) -> RadialGradients:
    """The gradients for x by one product, from those of the squared distances and phases."""
    _, scales, frequencies = covariance
    pulled = (pulls.sum(2, keepdim=True) * x).sub_(product(pulls, x2)).mul_(2 * scales[:, None])
    of_scales = (pulled * x).sum(1)
    of_x = pulled.mul_(scales[:, None])
    if twists is None or frequencies is None:
        return RadialGradients(of_x, None, of_scales, None)
    of_phase = twists.sum(2, keepdim=True)
    of_x.addcmul_(of_phase, frequencies[:, None])
    return RadialGradients(of_x, None, of_scales, (of_phase * x).sum(1))


def _narrow_side(
    covariance: Radial, x: Tensor, x2: Tensor, pulls: Tensor, twists: Tensor | None
) -> RadialGradients:
    """The gradients for x by direct differences, with half of those of the parameters."""
    _, scales, frequencies = covariance
    pulled, squared, twisted = (x.new_empty(x.shape) for _ in range(3))
    for p, lag in enumerate(geometry.lags(x, x2)):
        terms = pulls * lag
        pulled[..., p] = terms.sum(2)
        squared[..., p] = terms.mul_(lag).sum(2)
        if twists is not None:
            twisted[..., p] = lag.mul_(twists).sum(2)
    of_x = pulled.mul_(2 * scales[:, None]).mul_(scales[:, None])
    of_scales = squared.sum(1) * scales
    if twists is None or frequencies is None:
        return RadialGradients(of_x, None, of_scales, None)
    of_x.addcmul_(twists.sum(2, keepdim=True), frequencies[:, None])
    return RadialGradients(of_x, None, of_scales, twisted.sum(1) / 2)

"""The exact covariances in torch operations. ``docs/architecture.md`` derives the gradients."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from fastvrf.backends.interface import (
    Formula,
    Mixture,
    MixtureGradients,
    Radial,
    RadialGradients,
    RadialGram,
)
from fastvrf.backends.torch.products import mirrored, product
from fastvrf.backends.torch.tiles import even_slices, row_groups
from fastvrf.covariances import geometry
from fastvrf.covariances.geometry import both, centred

DECAY = -2 * math.pi**2


class Block(NamedTuple):
    """Some pairs of points under a spectral mixture."""

    tasks: slice
    rows: slice
    columns: slice
    lags: Tensor  # [tasks, d, rows, columns]
    phases: Tensor  # [tasks, Q, d, pairs]
    components: Tensor  # [tasks, Q, pairs], before their weights


@dataclass(slots=True)
class TorchPairs:
    x: Tensor
    x2: Tensor | None
    tile_numbers: int

    def radial(self, covariance: Radial, keep: bool) -> RadialGram:
        formula, _, frequencies = covariance
        x, x2 = self.x, self._others()
        gram, slopes = _profile(formula, _squared_distances(x, x2, covariance), keep)
        turns = None
        if frequencies is not None:
            waves = geometry.phases(x, x2, frequencies)
            turns = waves.sin().mul_(gram).neg_() if keep else None
            gram.mul_(waves.cos_())
            slopes = None if slopes is None else slopes.mul_(waves)
        if self.x2 is not None:
            return RadialGram(gram, slopes, turns)
        if slopes is not None:
            slopes.diagonal(dim1=1, dim2=2).zero_()
        return RadialGram(mirrored(gram), slopes, turns)

    def radial_gradients(
        self, covariance: Radial, grad: Tensor, slopes: Tensor, turns: Tensor | None
    ) -> RadialGradients:
        x, x2, one_side = self.x, self._others(), _narrow_side
        if not covariance.takes_differences(x):
            (x, x2), one_side = centred(x, x2), _wide_side
        if self.x2 is None:
            grad = grad + grad.mT
        pulls, twists = grad * slopes, None if turns is None else grad * turns
        first = one_side(covariance, x, x2, pulls, twists)
        if self.x2 is None:
            return first
        second = one_side(covariance, x2, x, pulls.mT, None if twists is None else -twists.mT)
        if first.frequencies is not None and second.frequencies is not None:
            first.frequencies.add_(second.frequencies)
        return first._replace(x2=second.x, scales=first.scales + second.scales)

    def mixture(self, covariance: Mixture) -> Tensor:
        gram = self.x.new_empty(*self.x.shape[:2], self._others().shape[1])
        for tasks, rows, columns, lags, _, components in self._blocks(covariance):
            total = components.mul_(covariance.weights[tasks, :, None]).sum(1)
            gram[tasks, rows, columns] = total.unflatten(1, lags.shape[2:])
        return mirrored(gram) if self.x2 is None else gram

    def mixture_gradients(self, covariance: Mixture, grad: Tensor) -> MixtureGradients:
        """By the phase θ of one dimension, a component's derivative is itself times −tan θ."""
        weights, means, variances = covariance
        of_x, of_weights, of_means, of_variances = (
            tensor.new_zeros(tensor.shape) for tensor in (self.x, *covariance)
        )
        of_x2 = of_x if self.x2 is None else self.x2.new_zeros(self.x2.shape)
        for tasks, rows, columns, lags, phases, terms in self._blocks(covariance):
            tau = lags.flatten(2)
            terms.mul_(grad[tasks, rows, columns].flatten(1)[:, None])
            of_weights[tasks].add_(terms.sum(2))
            terms.mul_(weights[tasks, :, None])
            of_variances[tasks].add_(product(terms, tau.square().mT), alpha=DECAY)
            turns = phases.tan_().mul_(terms[:, :, None])
            of_means[tasks].add_((turns * tau[:, None]).sum(3), alpha=-math.tau)
            of_lags = product(variances[tasks].mT, terms).mul_(tau).mul_(2 * DECAY)
            of_lags.add_(turns.mul_(means[tasks, :, :, None]).sum(1), alpha=-math.tau)
            of_x[tasks, rows].add_(of_lags.view(lags.shape).sum(3).mT)
            of_x2[tasks, columns].sub_(of_lags.view(lags.shape).sum(2).mT)
        second = None if self.x2 is None else of_x2
        return MixtureGradients(of_x, second, of_weights, of_means, of_variances)

    def _others(self) -> Tensor:
        return self.x if self.x2 is None else self.x2

    def _blocks(self, covariance: Mixture) -> Iterator[Block]:
        x, x2 = both(lambda points: points.mT.contiguous(), self.x, self._others())
        room = self.tile_numbers // covariance.means[0].numel()  # in pairs
        for columns in even_slices(x2.shape[2], room):
            for tasks, rows in row_groups(len(x), x.shape[2], room // x2.shape[2]):
                lags = x[tasks, :, rows, None] - x2[tasks, :, None, columns]
                tau = lags.flatten(2)
                phases = (math.tau * tau)[:, None] * covariance.means[tasks, :, :, None]
                decay = product(covariance.variances[tasks], tau.square()).mul_(DECAY).exp_()
                yield Block(tasks, rows, columns, lags, phases, decay.mul_(phases.cos().prod(2)))


def _squared_distances(x: Tensor, x2: Tensor, covariance: Radial) -> Tensor:
    scales = covariance.scales
    if covariance.takes_differences(x):
        squares = x.new_zeros(*x.shape[:2], x2.shape[1])
        for p, lag in enumerate(geometry.lags(x, x2)):
            squares.addcmul_(lag.mul_(scales[:, p, None, None]), lag)
        return squares
    x, x2 = both(lambda points: points * scales[:, None], *centred(x, x2))
    norms, norms2 = both(lambda points: points.square().sum(2), x, x2)
    squares = product(x, x2.mT).mul_(-2).add_(norms[:, :, None] + norms2[:, None])
    if x2 is x:  # a product, so that a point with a NaN keeps it
        squares.diagonal(dim1=1, dim2=2).mul_(0)
    return squares.clamp_(min=0)


def _profile(formula: Formula, squares: Tensor, keep: bool) -> tuple[Tensor, Tensor | None]:
    """The covariance and, if it is to be kept, its slope by the squares, which are overwritten."""
    if formula == "rbf":
        gram = squares.mul_(-0.5).exp_()
        return gram, -0.5 * gram if keep else None
    if formula == "matern12":
        s = squares.sqrt_()
        gram = s.neg().exp_()
        return gram, (gram / s).mul_(-0.5).masked_fill_(s == 0, 0) if keep else None
    s = squares.mul_(3 if formula == "matern32" else 5).sqrt()
    decay = s.neg().exp_()
    linear = s.add_(1).mul_(decay)
    if formula == "matern32":
        return linear, decay.mul_(-1.5) if keep else None
    gram = linear.addcmul(squares, decay, value=1 / 3)
    return gram, linear.mul_(-5 / 6) if keep else None


def _wide_side(
    covariance: Radial, x: Tensor, x2: Tensor, pulls: Tensor, twists: Tensor | None
) -> RadialGradients:
    """What follows for x from the gradients of the squared distances and of the phases."""
    _, scales, frequencies = covariance
    pulled = (pulls.sum(2, keepdim=True) * x).sub_(product(pulls, x2)).mul_(2 * scales[:, None])
    of_scales, of_x = (pulled * x).sum(1), pulled.mul_(scales[:, None])
    if twists is None or frequencies is None:
        return RadialGradients(of_x, None, of_scales, None)
    of_phase = twists.sum(2, keepdim=True)
    of_x.addcmul_(of_phase, frequencies[:, None])
    return RadialGradients(of_x, None, of_scales, (of_phase * x).sum(1))


def _narrow_side(
    covariance: Radial, x: Tensor, x2: Tensor, pulls: Tensor, twists: Tensor | None
) -> RadialGradients:
    """The same from direct differences. Each side has half of the parameters' gradients."""
    _, scales, frequencies = covariance
    pulled, squared, twisted = (x.new_empty(x.shape) for _ in range(3))
    for p, lag in enumerate(geometry.lags(x, x2)):
        terms = pulls * lag
        pulled[..., p] = terms.sum(2)
        squared[..., p] = terms.mul_(lag).sum(2)
        if twists is not None:
            twisted[..., p] = lag.mul_(twists).sum(2)
    of_x, of_scales = (
        pulled.mul_(2 * scales[:, None]).mul_(scales[:, None]),
        squared.sum(1) * scales,
    )
    if twists is None or frequencies is None:
        return RadialGradients(of_x, None, of_scales, None)
    of_x.addcmul_(twists.sum(2, keepdim=True), frequencies[:, None])
    return RadialGradients(of_x, None, of_scales, twisted.sum(1) / 2)

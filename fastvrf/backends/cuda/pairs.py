"""The exact covariances on a GPU. A backward kernel serves one side of the gram at a time."""

from torch import Tensor

from fastvrf._triton import mixture, mixture_gradients, radial, radial_gradients
from fastvrf._triton.distances import Points
from fastvrf._triton.near_pairs import near_pairs
from fastvrf._triton.plan import Plan
from fastvrf.backends.interface import (
    Mixture,
    MixtureGradients,
    Radial,
    RadialGradients,
    RadialGram,
)


class CudaPairs:
    def __init__(self, plan: Plan, x: Tensor, x2: Tensor | None) -> None:
        self.plan, self.x, self.x2 = plan, x, x2

    def radial(self, covariance: Radial, keep: bool) -> RadialGram:
        points, symmetric = self._points(covariance), self.x2 is None
        return RadialGram(*radial.gram(self.plan, points, covariance.formula, symmetric, keep))

    def radial_gradients(
        self, covariance: Radial, grad: Tensor, slopes: Tensor, turns: Tensor | None
    ) -> RadialGradients:
        points = self._points(covariance)
        side, of_x2 = radial_gradients.one_side, None
        near = None if points.narrow() else near_pairs(points, covariance.formula, slopes, turns)
        if self.x2 is None:
            grad = grad + grad.mT
        of_x, sums = side(self.plan, points, grad, slopes, turns, near)
        if self.x2 is not None:
            turned = None if turns is None else turns.mT
            of_x2, more = side(self.plan, points.swapped(), grad.mT, slopes.mT, turned, near, -1)
            sums += more
        return RadialGradients(of_x, of_x2, sums[0], None if turns is None else sums[1])

    def mixture(self, covariance: Mixture) -> Tensor:
        return mixture.gram(self.x, self.x2, *covariance)

    def mixture_gradients(self, covariance: Mixture, grad: Tensor) -> MixtureGradients:
        x, x2, (weights, *shape) = self.x, self.x2, covariance
        if x2 is None:  # each pair is then met twice, which is right for the points alone
            x2, grad = x, grad + grad.mT
        ones = weights.new_ones(1).expand(weights.shape)
        terms = mixture.components(x, x2, ones, *shape).unflatten(0, weights.shape)
        terms *= grad[:, None]
        of_x, *rest = mixture_gradients.one_side(x, x2, *covariance, terms.flatten(0, 1))
        of_parameters = terms.sum((2, 3)), *rest
        if self.x2 is None:
            return MixtureGradients(of_x, None, *(total / 2 for total in of_parameters))
        of_x2, *_ = mixture_gradients.one_side(x2, x, *covariance, terms.flatten(0, 1).mT)
        return MixtureGradients(of_x, of_x2, *of_parameters)

    def _points(self, covariance: Radial) -> Points:
        _, scales, frequencies = covariance
        return Points.of(self.x, self.x2, scales, frequencies, covariance.takes_differences(self.x))

"""The exact covariances on a GPU. A backward kernel serves one side of the gram at a time."""

from torch import Tensor

from fastvrf._triton import mixture, mixture_gradients, radial, radial_gradients, radial_matmul
from fastvrf._triton.distances import Points
from fastvrf._triton.near_pairs import near_pairs
from fastvrf._triton.plan import Plan
from fastvrf.engine.interface import (
    Mixture,
    MixtureGradients,
    Radial,
    RadialGradients,
    RadialGram,
)


class CudaPairs:
    """``Pairs`` on the Triton kernels."""

    def __init__(self, plan: Plan, x: Tensor, x2: Tensor | None) -> None:
        self.plan = plan
        self.x = x
        self.x2 = x2

    def radial(self, covariance: Radial, keep: bool) -> RadialGram:
        name = _known_profile(covariance)
        points = self._points(covariance)
        return RadialGram(*radial.gram(self.plan, points, name, self.x2 is None, keep))

    def radial_gradients(
        self, covariance: Radial, grad: Tensor, slopes: Tensor, turns: Tensor | None
    ) -> RadialGradients:
        name = _known_profile(covariance)
        points = self._points(covariance)
        side = radial_gradients.one_side
        near = None if points.narrow() else near_pairs(points, name, slopes, turns)
        if self.x2 is None:
            grad = grad + grad.mT
        of_x, sums = side(self.plan, points, grad, slopes, turns, near)
        of_x2 = None
        if self.x2 is not None:
            turned = None if turns is None else turns.mT
            of_x2, more = side(self.plan, points.swapped(), grad.mT, slopes.mT, turned, near, -1)
            sums += more
        return RadialGradients(of_x, of_x2, sums[0], None if turns is None else sums[1])

    def radial_matmul(self, covariance: Radial, values: Tensor) -> Tensor | None:
        name = _known_profile(covariance)
        if values.shape[2] > radial_matmul.OUTPUTS:
            return None
        if self.x2 is None:
            points = self._points(covariance)
        else:  # the center is that of the first set
            points = CudaPairs(self.plan, self.x2, self.x)._points(covariance).swapped()
        return radial_matmul.gram_times(self.plan, points, values, name, self.x2 is None)

    def mixture(self, covariance: Mixture) -> Tensor:
        return mixture.gram(self.x, self.x2, *covariance)

    def mixture_gradients(self, covariance: Mixture, grad: Tensor) -> MixtureGradients:
        x, x2 = self.x, self.x2
        weights, means, variances = covariance
        if x2 is None:  # each pair is then met twice, which is right for the points alone
            x2 = x
            grad = grad + grad.mT
        ones = weights.new_ones(1).expand(weights.shape)
        terms = mixture.components(x, x2, ones, means, variances).unflatten(0, weights.shape)
        terms *= grad[:, None]
        of_x, *rest = mixture_gradients.one_side(x, x2, *covariance, terms.flatten(0, 1))
        of_parameters = terms.sum((2, 3)), *rest
        if self.x2 is None:
            return MixtureGradients(of_x, None, *(total / 2 for total in of_parameters))
        of_x2, *_ = mixture_gradients.one_side(x2, x, *covariance, terms.flatten(0, 1).mT)
        return MixtureGradients(of_x, of_x2, *of_parameters)

    def _points(self, covariance: Radial) -> Points:
        """Both sets of points, as the radial kernels read them."""
        _, scales, frequencies = covariance
        return Points.of(self.x, self.x2, scales, frequencies, covariance.takes_differences(self.x))


def _known_profile(covariance: Radial) -> str:
    """The name of the covariance's profile, if the kernels have it."""
    name = covariance.profile.name
    if name not in radial.PROFILES:
        raise ValueError(
            f"the GPU's kernels have no profile {name!r}; enter it in kernels/_triton/radial.py"
        )
    return name

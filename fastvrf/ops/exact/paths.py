"""A Gaussian process's prior as a sum of features, whose draws take time linear in the points."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from fastvrf.covariances import Cosine, Linear
from fastvrf.covariances.base import Constant, Scaled, Sum
from fastvrf.covariances.cosine import unit_rows
from fastvrf.covariances.parameters import per_task
from fastvrf.ops.exact.spectra import Normal, draw_spectrum, has_spectrum
from fastvrf.ops.factor import Solving, inner
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.predict import rff_predict


@dataclass(frozen=True, eq=False)
class Features:
    """The F features φ of one term of a covariance, which is φ(x) · φ(x′)."""

    amplitudes: Tensor  # [..., 1, F]
    solving: Solving

    def at(self, points: Tensor) -> Tensor:
        """φ, ``[..., m, F]``."""
        return self._unscaled(points) * self.amplitudes

    def times(self, points: Tensor, weights: Tensor) -> Tensor:
        """φ weights, ``[..., m, k]``, for weights ``[..., F, k]``."""
        return inner(self.at(points), weights.mT, self.solving)

    def variances(self, points: Tensor) -> Tensor:
        """‖φ‖², which broadcasts to ``[..., m]``."""
        return self.at(points).square().sum(-1)

    def _unscaled(self, points: Tensor) -> Tensor:
        return points


class _Ones(Features):
    def _unscaled(self, points: Tensor) -> Tensor:
        return points.new_ones(*points.shape[:-1], 1)


class _Directions(Features):
    def _unscaled(self, points: Tensor) -> Tensor:
        return unit_rows(points)


@dataclass(frozen=True, eq=False)
class _Waves(Features):
    """Random cosines and sines, which only estimate their covariance."""

    omega: Tensor
    origin: Tensor

    def times(self, points: Tensor, weights: Tensor) -> Tensor:
        weights = weights * self.amplitudes.mT
        return rff_predict(points - self.origin, weights, self.omega, **self._options())

    def variances(self, points: Tensor) -> Tensor:
        return self.amplitudes.square().sum(-1) / 2

    def _unscaled(self, points: Tensor) -> Tensor:
        return rff_features(points - self.origin, self.omega, **self._options())

    def _options(self) -> dict[str, Any]:
        backend, precision = self.solving[:2]
        return {"activation": "sincos", "scale": 1.0, "backend": backend, "precision": precision}


def has_paths(covariance: Any) -> bool:
    """By the exact types: a subclass may have another formula."""
    kind = type(covariance)
    if kind is Sum:
        return has_paths(covariance.left) and has_paths(covariance.right)
    if kind is Scaled:
        return has_paths(covariance.covariance)
    return kind in (Constant, Linear, Cosine) or has_spectrum(covariance)


def draw_features(covariance: Any, x: Tensor, normal: Normal, solving: Solving) -> list[Features]:
    """The features of each term of a covariance that ``has_paths``, for a support x."""
    kind, width = type(covariance), x.shape[-1]
    if kind is Sum:
        left = draw_features(covariance.left, x, normal, solving)
        return left + draw_features(covariance.right, x, normal, solving)
    if kind is Scaled:
        root = per_task(covariance.scale, 2) ** 0.5
        terms = draw_features(covariance.covariance, x, normal, solving)
        return [replace(term, amplitudes=term.amplitudes * root) for term in terms]
    if kind is Constant:
        return [_Ones(x.new_ones(1, 1) * per_task(covariance.constant, 2) ** 0.5, solving)]
    if kind is Linear:
        return [Features(x.new_ones(1, width), solving)]
    if kind is Cosine:
        return [_Directions(x.new_ones(1, width), solving)]
    omega, power, importance = draw_spectrum(covariance, width, normal)
    amplitudes = power.sqrt() * (importance / importance.sum()).sqrt()
    return [_Waves(amplitudes.tile(2)[..., None, :], solving, omega, _origin_of(x))]


def _origin_of(support: Tensor) -> Tensor:
    """``[..., 1, d]``: the first points' median, or 0. Distance from it costs the paths digits."""
    first = support[..., :15, :].sort(-2).values
    middle = first.shape[-2] // 2
    return first[..., middle : middle + 1, :].sum(-2, keepdim=True)

"""A Gaussian process's prior as a sum of features, whose draws take time linear in the points."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from fastvrf.covariances.parameters import per_task
from fastvrf.covariances.spectra import Normal, Term
from fastvrf.engine.options import Options
from fastvrf.ops.products import inner
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.predict import rff_predict


@dataclass(frozen=True, eq=False)
class ExactFeatures:
    """The F features φ of one term of a covariance, which is φ(x) · φ(x′)."""

    amplitudes: Tensor  # [..., 1, F]
    options: Options
    unscaled: Callable[[Tensor], Tensor]  # φ before its amplitudes

    def at(self, points: Tensor) -> Tensor:
        """φ, ``[..., m, F]``."""
        return self.unscaled(points) * self.amplitudes

    def times(self, points: Tensor, weights: Tensor) -> Tensor:
        """φ weights, ``[..., m, k]``, for weights ``[..., F, k]``."""
        return inner(self.at(points), weights.mT, self.options)

    def variances(self, points: Tensor) -> Tensor:
        """‖φ‖², which broadcasts to ``[..., m]``."""
        return self.at(points).square().sum(-1)


@dataclass(frozen=True, eq=False)
class FourierFeatures:
    """Random cosines and sines with the same methods, which only estimate their term."""

    amplitudes: Tensor  # [..., 1, F]
    options: Options
    omega: Tensor
    origin: Tensor

    def at(self, points: Tensor) -> Tensor:
        return rff_features(points - self.origin, self.omega, **self._keywords()) * self.amplitudes

    def times(self, points: Tensor, weights: Tensor) -> Tensor:
        weights = weights * self.amplitudes.mT
        return rff_predict(points - self.origin, weights, self.omega, **self._keywords())

    def variances(self, points: Tensor) -> Tensor:
        return self.amplitudes.square().sum(-1) / 2

    def _keywords(self) -> dict[str, Any]:
        """The operators' keywords for cosines and sines with no scale."""
        return {
            "activation": "sincos",
            "scale": 1.0,
            "backend": self.options.backend,
            "precision": self.options.precision,
        }


TermFeatures = ExactFeatures | FourierFeatures


def draw_features(term: Term, x: Tensor, normal: Normal, options: Options) -> TermFeatures:
    """The features of one term of a covariance, for a support x."""
    features: TermFeatures
    if term.features is not None:
        count = term.features(x[..., :0, :]).shape[-1]
        features = ExactFeatures(x.new_ones(1, count), options, term.features)
    else:
        assert term.spectrum is not None
        omega, power, importance = term.spectrum(x.shape[-1], normal)
        amplitudes = power.sqrt() * (importance / importance.sum()).sqrt()
        features = FourierFeatures(amplitudes.tile(2)[..., None, :], options, omega, _origin_of(x))
    for scale in term.scales:
        features = replace(features, amplitudes=features.amplitudes * per_task(scale, 2) ** 0.5)
    return features


def _origin_of(support: Tensor) -> Tensor:
    """The first points' median, or 0: ``[..., 1, d]``. Distance from it costs the paths digits."""
    first = support[..., :15, :].sort(-2).values
    middle = first.shape[-2] // 2
    return first[..., middle : middle + 1, :].sum(-2, keepdim=True)

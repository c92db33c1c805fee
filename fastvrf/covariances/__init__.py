"""Covariance functions k(x, x′), one formula a file, for ``gram`` and the Gaussian processes.

A covariance is an immutable value that holds exactly the numbers or tensors it was given. A
tensor's leading dimensions are tasks. Scales, sums and products are covariances too:

    2.0 * RBF(1.0) + Linear() * Cosine()
"""

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.cosine import Cosine
from fastvrf.covariances.gaussian_spectrum import GaussianSpectrum
from fastvrf.covariances.linear import Linear
from fastvrf.covariances.matern import Matern
from fastvrf.covariances.polynomial import Polynomial
from fastvrf.covariances.rbf import RBF
from fastvrf.covariances.spectral_mixture import SpectralMixture

__all__ = [
    "RBF",
    "Cosine",
    "Covariance",
    "GaussianSpectrum",
    "Linear",
    "Matern",
    "Polynomial",
    "SpectralMixture",
]

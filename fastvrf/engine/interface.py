"""What a backend provides: products with a feature matrix, exact grams and a solver.

The operators, their derivatives and the chunking that bounds memory are built from these once, in
``fastvrf.ops``. Every tensor here has one task dimension T, is not empty, and may have any strides:
a tensor that tasks share has stride 0. Floating tensors are all float32 or all float64. Results
may have any dense layout. Nothing reads from the device, and no input is written to.

Points are ``[T, n, d]`` and ``[T, m, d]``. With no x2 an exact gram is that of x with itself, and
is exactly symmetric. Its gradients are each task's own.
"""

from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._bases import HadamardDraws
from fastvrf.covariances.geometry import Profile, is_narrow

SMALL_TRIANGLE = 512  # on a CPU, every backend leaves a larger triangular solve to LAPACK


class Radial(NamedTuple):
    """k = profile(‖scales ⊙ τ‖²) · cos(frequencies · τ), where τ = x − x′."""

    profile: Profile
    scales: Tensor  # [T, d]
    frequencies: Tensor | None  # [T, d], with the RBF's profile alone

    def takes_differences(self, x: Tensor) -> bool:
        """Whether to subtract the points, and not expand the square, which may cancel."""
        return self.profile.needs_differences or is_narrow(x)


class RadialGram(NamedTuple):
    """A gram ``[T, n, m]`` and, if they are to be kept, its derivatives: 0 on a self-diagonal."""

    products: Tensor
    slopes: Tensor | None  # by the squared distance
    turns: Tensor | None  # by the phase, if there are frequencies


class RadialGradients(NamedTuple):
    """Each task's gradients of the points and of the fields of ``Radial``."""

    x: Tensor
    x2: Tensor | None
    scales: Tensor
    frequencies: Tensor | None


class Mixture(NamedTuple):
    """The parameters of ``SpectralMixture``."""

    weights: Tensor  # [T, Q]
    means: Tensor  # [T, Q, d]
    variances: Tensor  # [T, Q, d]


class MixtureGradients(NamedTuple):
    """Each task's gradients of the points and of the fields of ``Mixture``."""

    x: Tensor
    x2: Tensor | None
    weights: Tensor
    means: Tensor
    variances: Tensor


class Pairs(Protocol):
    """Every point of x with every point of x2. No method makes a tensor that is n × m × d."""

    def radial(self, covariance: Radial, keep: bool) -> RadialGram:
        """The gram and, with ``keep``, its derivatives. Raises for a profile that it lacks."""

    def radial_gradients(
        self, covariance: Radial, grad: Tensor, slopes: Tensor, turns: Tensor | None
    ) -> RadialGradients:
        """The gradients, from the gram's and from the derivatives that ``radial`` kept."""

    def radial_matmul(self, covariance: Radial, values: Tensor) -> Tensor | None:
        """The gram times values, ``[T, m, C]`` to ``[T, n, C]``, with no tile leaving the chip.

        Wide points are centered on x2. It is None if the backend has no such kernel for C outputs.
        """

    def mixture(self, covariance: Mixture) -> Tensor:
        """The gram of a spectral mixture."""

    def mixture_gradients(self, covariance: Mixture, grad: Tensor) -> MixtureGradients:
        """The gradients of the points and the parameters, from the gram's."""


class FeatureMap(NamedTuple):
    """z(x) = scale · activation((x ⊙ std) drawsᵀ + x · mean + bias): F features of D bases."""

    draws: Tensor | HadamardDraws  # [T, D, d]; or the same for all tasks, and with no gradient
    bias: Tensor  # [T, D]
    mean: Tensor | None  # [T, d]; mean and std are both None when the draws are the bases
    std: Tensor | None  # [T, d]
    scale: float
    activation: str = "cos"

    def feature_count(self) -> int:
        """F, which with ``"sincos"`` is twice the number of bases."""
        return features_per_basis(self.activation) * self.bias.shape[1]


class Wanted(NamedTuple):
    """Which gradients ``Features.pull_back`` must give."""

    points: bool  # x, mean and std
    bases: bool  # draws and bias
    right: bool = False  # zᵀ left, which is the gradient of `right` in z @ right


class Gradients(NamedTuple):
    """Each task's own gradients, shaped like the tensors they belong to; None where unwanted."""

    x: Tensor | None
    draws: Tensor | None
    bias: Tensor | None
    mean: Tensor | None
    std: Tensor | None
    right: Tensor | None


class Features(Protocol):
    """The matrix z(x), ``[T, n, F]``, which need not exist in memory."""

    def at(self, x: Tensor) -> "Features":
        """z at other points of the same tasks, to be used once. It may reuse work on the draws."""

    def dense(self) -> Tensor:
        """z itself."""

    def gram(self, other: Self | None) -> Tensor:
        """z otherᵀ, ``[T, n, m]``; z zᵀ, exactly symmetric, for None. May store both matrices."""

    def predict(self, weights: Tensor) -> Tensor:
        """z weights: ``[T, F, C]`` to ``[T, n, C]``."""

    def project(self, values: Tensor) -> Tensor:
        """zᵀ values: ``[T, n, C]`` to ``[T, F, C]``."""

    def pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Gradients:
        """Gradients, given that z's own is left rightᵀ: ``[T, n, R]`` and ``[T, F, R]``.

        With no ``left``, z's gradient is rightᵀ itself.
        """


class Solution(NamedTuple):
    """A solved system, with the report on each task. A failed task's numbers are NaN."""

    alpha: Tensor  # [T, n, C], 0 in masked rows
    logdet: Tensor  # [T]
    info: Tensor  # [T], int32
    jitter: Tensor  # [T]
    factor: Tensor | None  # [T, n, n], lower triangular with zeros above; None only if not kept


class Backend(Protocol):
    """The products and solves from which every pass is built. See also ``passes.Executor``."""

    device_type: str
    workspace: int  # bytes of temporaries that one call may hold
    keeps_features: bool  # whether ``features`` takes up the offer of its ``passes``
    has_float64: bool  # on every device that it runs on, so that float32 work may use it
    replays_passes: bool  # if so, the steps of a pass must not depend on its tensors' values

    def unavailable(self, device: torch.device | None = None) -> str | None:
        """Why this backend cannot run, on this device or on any, or None if it can."""

    def describe(self) -> str:
        """One line on what an available backend runs on, and on any part that it lacks."""

    def chunk_bytes(self) -> int:
        """The size of temporaries that runs fastest where work can be cut for free."""

    def tile_numbers(self, like: Tensor) -> int:
        """The numbers in a tile that is stored by one step and read by the next, at its fastest."""

    def features(
        self, x: Tensor, feature_map: FeatureMap, precision: str, passes: int = 1
    ) -> Features:
        """z(x) for x ``[T, n, d]``.

        ``passes`` is 1 if the result is used once. It is 2 if it serves several products, and 3 if
        ``pull_back`` is among them: the backend may then keep ``passes - 1`` matrices of z's size.
        """

    def pairs(self, x: Tensor, x2: Tensor | None, precision: str) -> Pairs:
        """The exact grams of x ``[T, n, d]`` with x2 ``[T, m, d]``, or with itself for None."""

    def inner(self, a: Tensor, b: Tensor | None, precision: str) -> Tensor:
        """a bᵀ for ``[T, n, k]`` and ``[T, m, k]``; a aᵀ, exactly symmetric, for None."""

    def solve(
        self,
        gram: Tensor,
        y: Tensor,
        ridge: Tensor,
        mask: Tensor | None,
        jitter: float,
        keep_factor: bool,
    ) -> Solution:
        """Factor and solve as ``fastvrf._cholesky`` defines; ridge is ``[T]``, mask ``[T, n]``."""

    def substitute(self, factor: Tensor, y: Tensor) -> Tensor:
        """(factor factorᵀ)⁻¹ y."""

    def solve_triangular(self, triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
        """triangle⁻¹ y."""

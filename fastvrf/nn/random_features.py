"""The random Fourier features of Rahimi and Recht (2007), as a layer."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fastvrf._activations import ACTIVATIONS, features_per_basis
from fastvrf._bases import GaussianBases, HadamardDraws
from fastvrf._legacy import random_features as legacy
from fastvrf.nn.arguments import log_of_positive, require_counts, require_one_of, require_positive
from fastvrf.nn.half_precision import match_half_precision
from fastvrf.nn.settings import SavedSettings
from fastvrf.nn.spectral_draws import matern_draws, orthogonal_draws, uniform_biases
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.gram import rff_gram

KINDS = ("gaussian", "orthogonal", "hadamard", "matern")


class RandomFeatures(SavedSettings):
    """A layer of random features, whose inner products estimate a kernel function.

    By default z(x) = √(2/D) cos(x ωᵀ + bias), with random frequencies ω.

    Args:
        width: d, the size of the input's last dimension.
        bases: D, the number of features.
        kind: ``"gaussian"`` for the RBF kernel, ``"orthogonal"`` for the same with less variance,
            ``"hadamard"`` for nearly the same in log d operations a feature, or ``"matern"``.
        activation: ``"cos"``; ``"sincos"`` for the cosines and sines of D / 2 frequencies, which
            estimate the kernel function better; or ``"relu"``. The last two have no bias.
        lengthscale: one number, or one for each of the d dimensions.
        nu: the smoothness of the Matérn kernel.
        learn_lengthscale: make the lengthscale a parameter.
        learn_bases: make every frequency and bias a parameter.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` for fewer bits in the products with random features.

    Example:
        >>> features = RandomFeatures(8, 256, kind="matern", lengthscale=2.0)
        >>> features(torch.randn(5, 8)).shape
        torch.Size([5, 256])
    """

    draws: Tensor  # [D, d]; for "hadamard" it has no rows, and ties a state_dict to the width
    signs: Tensor  # of HadamardDraws, for "hadamard" alone
    lengths: Tensor  # likewise
    bias: Tensor | None  # [D], for "cos" alone
    log_lengthscale: Tensor  # [] or [d]
    _checked: ClassVar[dict[str, str]] = {"activation": "activation"}

    def __init__(
        self,
        width: int,
        bases: int,
        *,
        kind: Literal["gaussian", "orthogonal", "hadamard", "matern"] = "gaussian",
        activation: Literal["cos", "sincos", "relu"] = "cos",
        lengthscale: float | Sequence[float] | Tensor = 1.0,
        nu: float = 2.5,
        learn_lengthscale: bool = False,
        learn_bases: bool = False,
        backend: str | None = None,
        precision: str = "full",
    ) -> None:
        super().__init__()
        require_counts(width=width, bases=bases)
        require_positive("nu", nu)
        require_one_of("kind", kind, KINDS)
        require_one_of("activation", activation, ACTIVATIONS)
        frequencies, remainder = divmod(bases, features_per_basis(activation))
        if remainder:
            raise ValueError(f"bases is {bases}; with activation 'sincos' it must be even")
        if learn_bases and kind == "hadamard":
            raise ValueError("Hadamard draws are not learned; learn_bases needs another kind")
        self.width = width
        self.bases = bases
        self.kind = kind
        self.nu = nu
        self.activation = activation
        self.backend = backend
        self.precision = precision

        bases_type = nn.Parameter if learn_bases else nn.Buffer
        self.draws = bases_type(self._draw_frequencies(frequencies))
        if kind == "hadamard":
            hadamard = HadamardDraws.sample(frequencies, width)
            self.signs = nn.Buffer(hadamard.signs)
            self.lengths = nn.Buffer(hadamard.lengths)
        self.bias = bases_type(uniform_biases(frequencies)) if activation == "cos" else None
        lengthscale_type = nn.Parameter if learn_lengthscale else nn.Buffer
        self.log_lengthscale = lengthscale_type(_log_lengthscale(lengthscale, width))

    @property
    def lengthscale(self) -> Tensor:
        """The kernel's lengthscale: one number, or ``[d]``."""
        return self.log_lengthscale.exp()

    @property
    def omega(self) -> GaussianBases:
        """The frequencies, ``draws / lengthscale``, in the form that the operators take."""
        std = (-self.log_lengthscale).exp().expand(self.width)
        draws: Tensor | HadamardDraws = self.draws
        if self.kind == "hadamard":
            draws = HadamardDraws(self.signs, self.lengths, self.width)
        return GaussianBases(torch.zeros_like(std), std, draws)

    def forward(self, x: Tensor) -> Tensor:
        """Compute the features z(x), ``[..., D]``.

        Args:
            x: points, ``[..., d]``.
        """
        if x.ndim == 1:
            return self.forward(x[None])[0]
        z = rff_features(x, self.omega, self.bias, **self._options())
        return match_half_precision(z, self.draws)

    def gram(self, x: Tensor, x2: Tensor | None = None) -> Tensor:
        """Compute the Gram matrix z(x) z(x2)ᵀ, ``[..., n, m]``, without storing the features.

        Args:
            x: points, ``[..., n, d]``.
            x2: other points, ``[..., m, d]``. By default x.
        """
        gram = rff_gram(x, self.omega, self.bias, x2, **self._options())
        return match_half_precision(gram, self.draws)

    def extra_repr(self) -> str:
        """List the layer's options, for its ``repr``."""
        nu = f", nu={self.nu}" if self.kind == "matern" else ""
        activation = "" if self.activation == "cos" else f", activation={self.activation!r}"
        return (
            f"width={self.width}, bases={self.bases}, kind={self.kind!r}{nu}{activation}, "
            f"learn_lengthscale={isinstance(self.log_lengthscale, nn.Parameter)}, "
            f"learn_bases={isinstance(self.draws, nn.Parameter)}"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled layer."""
        super().__setstate__(legacy.upgraded_pickle(state))

    def _options(self) -> dict[str, Any]:
        """Return the keyword arguments with which the operators compute these features."""
        return {"activation": self.activation, "backend": self.backend, "precision": self.precision}

    def _draw_frequencies(self, count: int) -> Tensor:
        """Draw ``[count, d]`` frequencies of unit lengthscale; no rows for ``"hadamard"``."""
        if self.kind == "orthogonal":
            return orthogonal_draws(count, self.width)
        if self.kind == "matern":
            return matern_draws(count, self.width, self.nu)
        return torch.randn(0 if self.kind == "hadamard" else count, self.width)


def _log_lengthscale(lengthscale: float | Sequence[float] | Tensor, width: int) -> Tensor:
    """Check a lengthscale, and return its logarithm as a tensor, ``[]`` or ``[width]``."""
    values = torch.as_tensor(lengthscale, dtype=torch.float64, device="cpu")
    if values.shape not in ((), (width,)):
        raise ValueError(
            f"lengthscale has shape {list(values.shape)}; it must be a number or [{width}]"
        )
    logs = [log_of_positive("lengthscale", value) for value in values.flatten().tolist()]
    return torch.tensor(logs).reshape(values.shape)

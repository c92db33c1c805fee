"""The random Fourier features of Rahimi and Recht (2007), as a layer."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fastvrf._activations import ACTIVATIONS, features_per_basis
from fastvrf._bases import GaussianBases, HadamardDraws
from fastvrf.nn.arguments import log_of_positive, require_counts, require_one_of
from fastvrf.nn.halves import narrowed, widened
from fastvrf.nn.settings import SavedSettings
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.gram import rff_gram

KINDS = ("gaussian", "orthogonal", "hadamard", "matern")


class RandomFeatures(SavedSettings):
    """z(x) = √(2/D) cos(x ωᵀ + bias), whose inner products estimate a kernel function.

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
        precision: ``"full"``, or ``"fast"`` to let a GPU use fewer bits in its products.

    Example:
        >>> features = RandomFeatures(8, 256, kind="matern", lengthscale=2.0)
        >>> features(torch.randn(5, 8)).shape
        torch.Size([5, 256])
    """

    draws: Tensor  # [D, d]; for "hadamard" it has no rows, and ties a state_dict to the width
    signs: Tensor  # of HadamardDraws, for "hadamard" alone
    lengths: Tensor  # likewise
    bias: Tensor | None  # [D], for "cos" alone
    activation = "cos"  # of a layer that was pickled without one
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
        log_of_positive("nu", nu)
        require_one_of("kind", kind, KINDS)
        require_one_of("activation", activation, ACTIVATIONS)
        count, odd = divmod(bases, features_per_basis(activation))
        if odd:
            raise ValueError(f"bases is {bases}; with activation 'sincos' it must be even")
        if learn_bases and kind == "hadamard":
            raise ValueError("Hadamard draws are not learned; learn_bases needs another kind")
        self.width, self.bases, self.kind, self.nu = width, bases, kind, nu
        self.activation, self.backend, self.precision = activation, backend, precision
        per_basis = nn.Parameter if learn_bases else nn.Buffer
        per_dimension = nn.Parameter if learn_lengthscale else nn.Buffer
        self.draws = per_basis(self._new_draws(count))
        if kind == "hadamard":
            self.signs, self.lengths = map(nn.Buffer, HadamardDraws.sample(count, width)[:2])
        self.bias = per_basis(uniform_biases(count)) if activation == "cos" else None
        self.log_lengthscale = per_dimension(_log_lengthscale(lengthscale, width))

    @property
    def lengthscale(self) -> Tensor:
        return self.log_lengthscale.exp()

    @property
    def omega(self) -> GaussianBases:
        """The bases, ``draws / lengthscale``, in the form that the operators take."""
        std = (-self.log_lengthscale).exp().expand(self.width)
        dense = self.kind != "hadamard"
        draws = self.draws if dense else HadamardDraws(self.signs, self.lengths, self.width)
        return GaussianBases(torch.zeros_like(std), std, draws)

    def forward(self, x: Tensor) -> Tensor:
        """The features z(x), ``[..., D]``.

        Args:
            x: points, ``[..., d]``.
        """
        if x.ndim == 1:
            return self.forward(x[None])[0]
        return narrowed(rff_features(x, self.omega, self.bias, **self._options()), self.draws)

    def gram(self, x: Tensor, x2: Tensor | None = None) -> Tensor:
        """z(x) z(x2)ᵀ, ``[..., n, m]``, without storing the features.

        Args:
            x: points, ``[..., n, d]``.
            x2: other points, ``[..., m, d]``. By default x.
        """
        return narrowed(rff_gram(x, self.omega, self.bias, x2, **self._options()), self.draws)

    def extra_repr(self) -> str:
        nu = f", nu={self.nu}" if self.kind == "matern" else ""
        activation = "" if self.activation == "cos" else f", activation={self.activation!r}"
        return (
            f"width={self.width}, bases={self.bases}, kind={self.kind!r}{nu}{activation}, "
            f"learn_lengthscale={isinstance(self.log_lengthscale, nn.Parameter)}, "
            f"learn_bases={isinstance(self.draws, nn.Parameter)}"
        )

    def _options(self) -> dict[str, Any]:
        return {"activation": self.activation, "backend": self.backend, "precision": self.precision}

    def _new_draws(self, count: int) -> Tensor:
        if self.kind == "orthogonal":
            return orthogonal_draws(count, self.width)
        if self.kind == "matern":
            return matern_draws(count, self.width, self.nu)
        return torch.randn(0 if self.kind == "hadamard" else count, self.width)


def _log_lengthscale(lengthscale: float | Sequence[float] | Tensor, width: int) -> Tensor:
    values = torch.as_tensor(lengthscale, dtype=torch.float64, device="cpu")
    if values.shape not in ((), (width,)):
        raise ValueError(
            f"lengthscale has shape {list(values.shape)}; it must be a number or [{width}]"
        )
    logs = [log_of_positive("lengthscale", value) for value in values.flatten().tolist()]
    return torch.tensor(logs).reshape(values.shape)


# Draws from the spectra of covariances with unit lengthscale, by torch's global generator.


def orthogonal_draws(bases: int, width: int) -> Tensor:
    """``[bases, width]``: standard normal rows, at right angles within each block of ``width``.

    Yu et al., "Orthogonal Random Features", 2016.
    """
    rows = min(bases, width)
    normal = widened(torch.randn(math.ceil(bases / rows), width, rows))
    frames, triangles = torch.linalg.qr(normal)
    signs = triangles.diagonal(dim1=-2, dim2=-1).sign()  # without them, QR favours some directions
    lengths = normal.norm(dim=-2)  # independent of the frames, and distributed as a row's must be
    draws = (frames * (signs * lengths)[:, None]).mT.reshape(-1, width)[:bases]
    return draws.contiguous().to(torch.get_default_dtype())


def matern_draws(bases: int, width: int, nu: float) -> Tensor:
    """``[bases, width]``: rows from Student's multivariate t with 2ν degrees of freedom."""
    shape = torch.tensor(float(nu), dtype=widened(torch.empty(0)).dtype)
    precision = torch.distributions.Gamma(shape, shape).sample((bases, 1))
    normal = torch.randn(bases, width)
    most = torch.finfo(normal.dtype).max  # the tails reach past float16's
    return (normal * precision.rsqrt()).clamp(-most, most).to(normal.dtype)


def uniform_biases(bases: int, like: Tensor | None = None) -> Tensor:
    """``[bases]``, uniform on [0, 2π)."""
    return (torch.empty(bases) if like is None else like.new_empty(bases)).uniform_(0, math.tau)

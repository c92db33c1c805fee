"""The covariances that have native passes, and the operator of each."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from fastvrf.backends.interface import Formula
from fastvrf.covariances import (
    RBF,
    Cosine,
    Covariance,
    GaussianSpectrum,
    Linear,
    Matern,
    SpectralMixture,
)
from fastvrf.engine import arguments
from fastvrf.engine.chunking import Call
from fastvrf.engine.operator import Operator
from fastvrf.engine.rewrites import folding
from fastvrf.ops.exact import inner_products, stationary

PARAMETERS: dict[type, tuple[str, ...]] = {
    Linear: (),
    Cosine: (),
    RBF: ("lengthscale",),
    Matern: ("lengthscale",),
    GaussianSpectrum: ("mean", "std"),
    SpectralMixture: ("weights", "means", "variances"),
}
_Pass = Callable[[Call], None]


def operator_for(covariance: Any, x: Tensor) -> tuple[Operator, dict[str, Tensor]]:
    """The operator that makes the covariance's gram, and its tensors beside the points."""
    kind = type(covariance)
    operator = _MATERN[covariance.nu] if kind is Matern else _OPERATORS[kind]
    tensors = tensors_of(covariance, PARAMETERS[kind])
    if (kind is RBF or kind is Matern) and not tensors:
        tensors["covariance.lengthscale"] = arguments.constant(x, float(covariance.lengthscale), 1)
    return operator, tensors


def tensors_of(covariance: Any, fields: tuple[str, ...]) -> dict[str, Tensor]:
    """Those of the fields that are tensors, by their names in ``shapes.INPUTS``."""
    tensors = {}
    for field in fields:
        if isinstance(value := getattr(covariance, field), Tensor):
            single = field == "lengthscale" and value.dim() == 0
            tensors[f"covariance.{field}"] = value[None] if single else value
    return tensors


def _operator(
    name: str, make: Callable[..., Covariance], passes: tuple[_Pass, _Pass], *saved: str
) -> Operator:
    def formula(x: Tensor, x2: Tensor | None = None, **tensors: Tensor) -> Tensor:
        return make(**{key.removeprefix("covariance."): t for key, t in tensors.items()})(x, x2)

    # The others have temporaries that are cut along tasks alone, or a center for each task.
    rewriter = folding(x="n", x2="m") if make is Linear else None
    return Operator(
        f"gram_{name}", formula, (), *passes, ("products",), (), saved, rewriter=rewriter
    )


LINEAR = _operator("linear", Linear, inner_products.LINEAR)
_OPERATORS: dict[type, Operator] = {
    Linear: LINEAR,
    Cosine: _operator("cosine", Cosine, inner_products.COSINE, "slopes"),
    RBF: _operator("rbf", RBF, stationary.radial("rbf"), "slopes"),
    GaussianSpectrum: _operator(
        "gaussian_spectrum", GaussianSpectrum, stationary.radial("rbf"), "slopes", "turns"
    ),
    SpectralMixture: _operator("spectral_mixture", SpectralMixture, stationary.MIXTURE),
}
_FORMULAS: dict[float, Formula] = {0.5: "matern12", 1.5: "matern32", 2.5: "matern52"}
_MATERN = {
    nu: _operator(formula, functools.partial(Matern, nu=nu), stationary.radial(formula), "slopes")
    for nu, formula in _FORMULAS.items()
}

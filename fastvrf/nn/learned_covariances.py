"""Covariances whose parameters are learned. Calling one gives the covariance as it now stands.

A positive parameter is the softplus of a raw one. The starts suit points of about unit length.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf.covariances import RBF, Cosine, Covariance, Linear, Matern, Polynomial, SpectralMixture
from fastvrf.covariances.base import Scaled
from fastvrf.errors import InputError, named

Choice = str | Callable[..., Any]  # a name, a k(x, x2), or a class of those
COMPONENTS = 4
FIRST_MEANS = (0.03, 0.6)  # the range that a mixture's are drawn from, in cycles per unit
FIRST_DEVIATIONS = (0.03, 0.35)


class LearnedFormula(nn.Module):
    """An output scale times ``formula(**parameters)``, whose parameters are positive numbers."""

    def __init__(self, formula: Callable[..., Covariance], **shapes: tuple[int, ...]) -> None:
        super().__init__()
        self.formula = formula
        self.raw_scale = nn.Parameter(torch.zeros(()))
        self.raw = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})

    def forward(self) -> Covariance:
        parameters = {name: F.softplus(raw) for name, raw in self.raw.items()}
        return self.formula(**parameters) * F.softplus(self.raw_scale)


class LearnedMixture(nn.Module):
    """A spectral mixture. Its components start smooth, and apart, or they would stay one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Flat, because weight decay would draw a matrix of raw values towards a rough covariance.
        means, deviations = torch.empty(2, COMPONENTS * width)
        self.raw_weights = nn.Parameter(torch.zeros(COMPONENTS))
        self.raw_means = _raw(means.uniform_(*FIRST_MEANS))
        self.raw_deviations = _raw(deviations.uniform_(*FIRST_DEVIATIONS))

    def forward(self) -> Covariance:
        means = F.softplus(self.raw_means).view(COMPONENTS, -1)
        deviations = F.softplus(self.raw_deviations).view(COMPONENTS, -1)
        return SpectralMixture(F.softplus(self.raw_weights), means, deviations.square())


class LearnedScale(nn.Module):
    """An output scale times a user's k(x, x2), whose parameters are learned if it is a module."""

    def __init__(self, covariance: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.covariance = covariance
        self.raw_scale = nn.Parameter(torch.zeros(()))

    def forward(self) -> Covariance:
        return Scaled(F.softplus(self.raw_scale), self.covariance)

    def extra_repr(self) -> str:
        return "" if isinstance(self.covariance, nn.Module) else repr(self.covariance)


def _raw(positive: Tensor) -> nn.Parameter:
    """Return the parameter whose softplus has these values."""
    return nn.Parameter(positive.expm1().log())


FORMULAS: dict[str, tuple[Callable[..., Covariance], dict[str, tuple[int, ...]]]] = {
    "cossim": (Cosine, {}),
    "linear": (Linear, {}),
    "matern": (Matern, {"lengthscale": (1,)}),
    "matern-0.5": (partial(Matern, nu=0.5), {"lengthscale": (1,)}),
    "matern-1.5": (partial(Matern, nu=1.5), {"lengthscale": (1,)}),
    "poly1": (partial(Polynomial, 1), {"offset": ()}),
    "poly2": (partial(Polynomial, 2), {"offset": ()}),
    "rbf": (RBF, {"lengthscale": (1,)}),
}


def _learned_formula(name: str, width: int) -> LearnedFormula:
    formula, shapes = FORMULAS[name]
    return LearnedFormula(formula, **shapes)


COVARIANCES: dict[str, Callable[[int], nn.Module]] = {  # each is built from the points' width
    "bncossim": partial(_learned_formula, "cossim"),  # the method adds the batch norm
    **{name: partial(_learned_formula, name) for name in FORMULAS},
    "spectral": LearnedMixture,
}


def name_of_learned(covariance: nn.Module) -> str:
    """Return the name that ``learned`` made a covariance from, or ``"custom"`` for a user's."""
    if isinstance(covariance, LearnedMixture):
        return "spectral"
    if isinstance(covariance, LearnedFormula):
        for name, (formula, _) in FORMULAS.items():
            if repr(formula) == repr(covariance.formula):  # a copy of a partial is not equal to it
                return name
    return "custom"


def require_covariance(choice: Choice) -> None:
    """Refuse all but a callable or one of our names."""
    if not (callable(choice) or (isinstance(choice, str) and choice in COVARIANCES)):
        raise InputError(
            f"{named('covariance')} is {choice!r}; it must be a function k(x, x2) or one of "
            f"{', '.join(COVARIANCES)}"
        )


def learned(choice: Choice, width: int | None) -> nn.Module:
    """Make the chosen covariance's module. A user's class is given ``width`` if it names it."""
    require_covariance(choice)
    if isinstance(choice, str):
        if choice == "spectral" and width is None:
            raise InputError("the spectral covariance needs width, the number of features")
        return COVARIANCES[choice](width or 1)
    if isinstance(choice, type):
        signature = inspect.signature(choice)
        options = {"width": width} if "width" in signature.parameters else {}
        try:
            signature.bind(**options)
        except TypeError as error:
            raise InputError(f"the covariance {choice.__name__} cannot be made: {error}") from error
        choice = choice(**options)
    try:
        inspect.signature(getattr(choice, "forward", choice)).bind("x", "x2")
    except TypeError as error:
        raise InputError(f"the covariance cannot be called as k(x, x2): {error}") from error
    except ValueError:  # it has no signature, as in TorchScript
        pass
    return LearnedScale(choice)

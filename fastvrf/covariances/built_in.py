"""What a built-in covariance says of itself, so that nothing else needs to know its class."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeGuard

from torch import Tensor

from fastvrf.covariances.geometry import Profile
from fastvrf.covariances.parameters import Unit
from fastvrf.covariances.spectra import Spectrum, Term

CovarianceLike = Callable[[Tensor, Tensor], Tensor]
BUILT_IN: list[type["BuiltIn"]] = []  # the classes, as they are defined
PARAMETER_DIMS: dict[str, str] = {}  # all their ``DIMS`` together


class BuiltIn:
    """The second base class of each of fastvrf's own covariances, which are frozen dataclasses.

    Only a class that names it as a base counts as built in. A subclass of such a class may have
    another formula and state of its own, so it is treated as any function that a user wrote.
    """

    # The fields that may be tensors, each with its dimensions after the tasks, in the letters of
    # ``engine/shapes.py``. A field's name must have the same dimensions in every covariance.
    DIMS: ClassVar[dict[str, str]] = {}
    # What each of those fields measures.
    UNITS: ClassVar[dict[str, Unit]] = {}
    # The fields that are covariances.
    PARTS: ClassVar[tuple[str, ...]] = ()
    # Whether ``from_grams`` is linear in their grams, so that it may be given products with those.
    IS_LINEAR_IN_PARTS: ClassVar[bool] = False
    # For a function of distance with a ``lengthscale``: its forms, each of which gets operators.
    PROFILES: ClassVar[tuple[Profile, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if BuiltIn not in cls.__bases__:
            return
        BUILT_IN.append(cls)
        for name, dims in cls.DIMS.items():
            if PARAMETER_DIMS.setdefault(name, dims) != dims:
                raise TypeError(
                    f"{cls.__name__}.{name} has the dimensions {dims!r}, but another covariance's "
                    f"has {PARAMETER_DIMS[name]!r}; give it another name"
                )

    @property
    def fused_as(self) -> str | None:
        """The NAME of the fused operator ``gram_NAME`` that computes it, or None if none does.

        With one profile, that is the profile's name. A class with several must choose.
        """
        if not self.PROFILES:
            return None
        (profile,) = self.PROFILES
        return profile.name

    def tensors(self) -> dict[str, Tensor]:
        """Its own parameters that are tensors, and not numbers, by name."""
        tensors = {}
        for name in self.DIMS:
            value = getattr(self, name)
            if isinstance(value, Tensor):
                tensors[name] = value
        return tensors

    def from_grams(self, gram_of: Callable[[CovarianceLike], Tensor]) -> Tensor | None:
        """Its Gram matrix made from those of other kernel functions, or None if it cannot be.

        Args:
            gram_of: gives the Gram matrix of any kernel function at the same points.
        """
        return None

    def spectrum(self) -> Spectrum | None:
        """A function that draws its random frequencies, or None if it has none."""
        return None

    def terms(self) -> list[Term] | None:
        """The terms with features whose sum it is, or None. Samples in linear time need them."""
        spectrum = self.spectrum()
        return None if spectrum is None else [Term(spectrum=spectrum)]


def is_built_in(covariance: object) -> TypeGuard[BuiltIn]:
    """Whether its class is one of fastvrf's own, and not even a subclass of one."""
    return type(covariance) in BUILT_IN


def spectrum_of(covariance: object) -> Spectrum | None:
    """The ``spectrum`` of a built-in covariance, and None for any other."""
    return covariance.spectrum() if is_built_in(covariance) else None


def terms_of(covariance: object) -> list[Term] | None:
    """The ``terms`` of a built-in covariance, and None for any other."""
    return covariance.terms() if is_built_in(covariance) else None

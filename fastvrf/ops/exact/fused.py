"""The operators ``gram_NAME`` and ``matmul_NAME`` of the fused covariances, and the call of one.

A function of distance gets both for each of its ``PROFILES``. Any other has passes of its own, and
is entered here. No gram but the linear one folds its tasks: the others have temporaries that are
cut along tasks alone, or a center for each task.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from fastvrf.covariances import RBF, Cosine, GaussianSpectrum, Linear, SpectralMixture
from fastvrf.covariances.built_in import BUILT_IN, BuiltIn
from fastvrf.covariances.geometry import Profile
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply
from fastvrf.engine.call import Call
from fastvrf.engine.operator import Operator
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact import cosine, stationary, tiles
from fastvrf.ops.products import LINEAR

_OPERATORS: dict[str, Operator] = {"linear": LINEAR}  # by the covariance's ``fused_as``
_MATMULS: dict[str, Operator] = {}  # likewise; none for those that have exact features
# For each operator's name, what makes its covariance from the tensors of its fields.
COVARIANCES: dict[str, Callable[..., Any]] = {LINEAR.name: Linear}


def operator_of(covariance: Any) -> Operator | None:
    """The operator that makes the covariance's gram, or None if it is not fused."""
    if type(covariance) not in BUILT_IN or (name := covariance.fused_as) is None:
        return None
    if name not in _OPERATORS:
        raise ValueError(
            f"{type(covariance).__name__} is fused as {name!r}, which no operator computes; "
            f"it must be None or one of {', '.join(map(repr, _OPERATORS))}"
        )
    return _OPERATORS[name]


def matmul_operator_of(covariance: Any) -> Operator | None:
    """The operator that multiplies by the covariance's gram, or None if it has none."""
    return None if operator_of(covariance) is None else _MATMULS.get(covariance.fused_as)


def run(operator: Operator, covariance: Any, tensors: Tensors, options: Options) -> Tensor:
    """Run one of the covariance's operators on ``x``, and any ``x2`` and ``values``."""
    return apply(operator, tensors | named_parameters(covariance, tensors["x"]), options)[0]


def named_parameters(covariance: BuiltIn, like: Tensor | None = None) -> Tensors:
    """The covariance's own parameters, with the names and dimensions of ``shapes.INPUTS``.

    Numbers become tensors to go with ``like``, or are left out if that is None.
    """
    tensors = {}
    for field, dims in covariance.DIMS.items():
        value = getattr(covariance, field)
        if not isinstance(value, Tensor):
            if like is None:
                continue
            value = arguments.constant(like, float(value), *[1] * len(dims))
        elif dims == "l" and value.dim() == 0:  # one lengthscale for all dimensions
            value = value[None]
        tensors[f"covariance.{field}"] = value
    return tensors


def _covariance(make: Callable[..., Any], tensors: Tensors) -> Any:
    """The covariance with these ``named_parameters``."""
    return make(**{key.removeprefix("covariance."): tensor for key, tensor in tensors.items()})


def _define(
    name: str,
    make: Callable[..., Any],
    *,
    forward: Callable[[Call], None],
    backward: Callable[[Call], None],
    saved: tuple[str, ...] = (),
) -> None:
    """Define the operator for the gram of the covariances that are fused under this name."""
    if name in _OPERATORS:
        raise ValueError(f"two covariances are fused as {name!r}; give one another name")

    def formula(x: Tensor, x2: Tensor | None = None, **tensors: Tensor) -> Tensor:
        return _covariance(make, tensors)(x, x2)

    operator = Operator(
        name=f"gram_{name}",
        formula=formula,
        forward=forward,
        backward=backward,
        outputs=("products",),
        saved=saved,
    )
    _OPERATORS[name] = operator
    COVARIANCES[operator.name] = make


def _define_matmul(name: str, profile: Profile | None = None) -> None:
    """Define the product with a gram that is defined. With a profile, backends may fuse it."""
    gram = _OPERATORS[name]
    make = COVARIANCES[gram.name]

    def formula(x: Tensor, values: Tensor, x2: Tensor | None = None, **tensors: Tensor) -> Tensor:
        covariance = _covariance(make, tensors)
        return (covariance(x) if x2 is None else covariance(x2, x).mT) @ values  # centered on x2

    forward = partial(tiles.forward, gram)
    operator = Operator(
        name=f"matmul_{name}",
        formula=formula,
        forward=partial(stationary.radial_matmul, profile, forward) if profile else forward,
        backward=partial(tiles.backward, gram),
        outputs=("multiplied",),
    )
    _MATMULS[name] = operator
    COVARIANCES[operator.name] = make


for _kind in BUILT_IN:
    for _profile in _kind.PROFILES:
        _define(
            _profile.name,
            partial(_kind, **dict(_profile.settings)),
            forward=partial(stationary.radial_forward, _profile),
            backward=partial(stationary.radial_backward, _profile),
            saved=("slopes",),
        )
        _define_matmul(_profile.name, _profile)
_define("cosine", Cosine, forward=cosine.forward, backward=cosine.backward, saved=("slopes",))
_define(
    "gaussian_spectrum",
    GaussianSpectrum,
    forward=partial(stationary.radial_forward, *RBF.PROFILES),
    backward=partial(stationary.radial_backward, *RBF.PROFILES),
    saved=("slopes", "turns"),
)
_define_matmul("gaussian_spectrum", *RBF.PROFILES)
_define(
    "spectral_mixture",
    SpectralMixture,
    forward=stationary.mixture_forward,
    backward=stationary.mixture_backward,
)
_define_matmul("spectral_mixture")

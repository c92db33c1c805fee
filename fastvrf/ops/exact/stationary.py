"""The passes of the covariances that depend on x − x′ alone, which have kernels of their own."""

from collections.abc import Callable
from functools import partial

from fastvrf.backends.interface import Formula, Mixture, Pairs, Radial
from fastvrf.engine.chunking import Call

_LENGTHSCALE, _MEAN, _STD = "covariance.lengthscale", "covariance.mean", "covariance.std"
_MIXTURE = tuple(f"covariance.{field}" for field in Mixture._fields)


def radial(formula: Formula) -> tuple[Callable[[Call], None], Callable[[Call], None]]:
    """Both passes, for a lengthscale or for a Gaussian spectrum's mean and std."""
    return partial(_radial_forward, formula), partial(_radial_backward, formula)


def _radial_forward(formula: Formula, call: Call) -> None:
    for part in call.cut("T", call.pair_numbers()):
        made = _pairs(part).radial(_radial(formula, part), keep="slopes" in call.needs)
        for name, result in zip(made._fields, made, strict=True):
            part.add(name, result)


def _radial_backward(formula: Formula, call: Call) -> None:
    for part in call.cut("T", call.pair_numbers()):
        covariance = _radial(formula, part)
        gradients = _pairs(part).radial_gradients(
            covariance, part["products.grad"], part["slopes"], part.get("turns")
        )
        for name, gradient in zip(("x", "x2", _STD, _MEAN), gradients, strict=True):
            part.add(name, gradient)
        if _LENGTHSCALE in part.needs:
            each = gradients.scales.mul_(covariance.scales).mul_(covariance.scales).neg_()
            part.add(_LENGTHSCALE, each.sum_to_size(part[_LENGTHSCALE].shape))


def _radial(formula: Formula, call: Call) -> Radial:
    if _STD in call.tensors:
        return Radial(formula, call[_STD], call[_MEAN])
    return Radial(formula, call[_LENGTHSCALE].reciprocal().expand(-1, call.size("d")), None)


def _mixture_forward(call: Call) -> None:
    for part in _mixture_parts(call):
        part.add("products", _pairs(part).mixture(Mixture(*map(part.__getitem__, _MIXTURE))))


def _mixture_backward(call: Call) -> None:
    for part in _mixture_parts(call):
        covariance = Mixture(*map(part.__getitem__, _MIXTURE))
        gradients = _pairs(part).mixture_gradients(covariance, part["products.grad"])
        for name, gradient in zip(("x", "x2", *_MIXTURE), gradients, strict=True):
            part.add(name, gradient)


def _mixture_parts(call: Call) -> list[Call]:
    return call.cut("T", call.size("Q") * call.pair_numbers())  # a GPU keeps components apart


def _pairs(call: Call) -> Pairs:
    return call.backend.pairs(call["x"], call.get("x2"), call.options.precision)


MIXTURE = _mixture_forward, _mixture_backward

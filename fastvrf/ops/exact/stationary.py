"""The passes of the covariances that depend on x − x′ alone, which have kernels of their own."""

from collections.abc import Callable

from fastvrf.covariances.geometry import Profile
from fastvrf.engine.call import ROW_WORKSPACE, Call
from fastvrf.engine.interface import Mixture, Pairs, Radial

_LENGTHSCALE = "covariance.lengthscale"
_MEAN = "covariance.mean"
_STD = "covariance.std"
_MIXTURE = tuple(f"covariance.{field}" for field in Mixture._fields)


def radial_forward(profile: Profile, call: Call) -> None:
    """The gram of a profile, with a lengthscale or with a Gaussian spectrum's mean and std."""
    for part in call.cut("T", call.pair_numbers()):
        made = _pairs(part).radial(_radial(profile, part), keep="slopes" in call.needs)
        for name, result in zip(made._fields, made, strict=True):
            part.add(name, result)


def radial_backward(profile: Profile, call: Call) -> None:
    """The backend's gradients, with that of the scales carried on to a lengthscale."""
    for part in call.cut("T", call.pair_numbers()):
        covariance = _radial(profile, part)
        gradients = _pairs(part).radial_gradients(
            covariance, part["products.grad"], part["slopes"], part.get("turns")
        )
        for name, gradient in zip(("x", "x2", _STD, _MEAN), gradients, strict=True):
            part.add(name, gradient)
        if _LENGTHSCALE in part.needs:
            each = gradients.scales.mul_(covariance.scales).mul_(covariance.scales).neg_()
            part.add(_LENGTHSCALE, each.sum_to_size(part[_LENGTHSCALE].shape))


def radial_matmul(profile: Profile, by_tiles: Callable[[Call], None], call: Call) -> None:
    """The gram of a profile times the values: in the backend's own kernel, or else ``by_tiles``."""
    for part in _matmul_parts(call):
        multiplied = _pairs(part).radial_matmul(_radial(profile, part), part["values"])
        if multiplied is None:  # as for every part
            by_tiles(call)
            return
        part.add("multiplied", multiplied)


def _matmul_parts(call: Call) -> list[Call]:
    """Parts with room for a kernel's copies of the points and values, and for their results."""
    sizes = call.layout.sizes
    budget = call.backend.workspace // 2
    point = sizes["d"] + ROW_WORKSPACE
    row = point + sizes["C"]
    column = 2 * point + sizes["C"]
    copies = sizes["T"] * (sizes["n"] * point + sizes["m"] * column)
    if copies * call.layout.dtype.itemsize <= budget:  # and the result is then no temporary
        return [call]
    groups = call.cut("T", sizes["n"] * row + sizes["m"] * column, budget)
    if "x2" not in call.tensors:  # whose triangles a kernel takes together
        return groups
    strips = [strip for group in groups for strip in group.cut("n", row, budget)]
    return [part for strip in strips for part in strip.cut("m", column, budget)]


def _radial(profile: Profile, call: Call) -> Radial:
    """The call's covariance as the backends take it."""
    if _STD in call.tensors:
        return Radial(profile, call[_STD], call[_MEAN])
    return Radial(profile, call[_LENGTHSCALE].reciprocal().expand(-1, call.size("d")), None)


def mixture_forward(call: Call) -> None:
    """The gram of a spectral mixture."""
    for part in _mixture_parts(call):
        part.add("products", _pairs(part).mixture(Mixture(*map(part.__getitem__, _MIXTURE))))


def mixture_backward(call: Call) -> None:
    """The gradients of the points and of a spectral mixture's parameters."""
    for part in _mixture_parts(call):
        covariance = Mixture(*map(part.__getitem__, _MIXTURE))
        gradients = _pairs(part).mixture_gradients(covariance, part["products.grad"])
        for name, gradient in zip(("x", "x2", *_MIXTURE), gradients, strict=True):
            part.add(name, gradient)


def _mixture_parts(call: Call) -> list[Call]:
    """Parts over the tasks, with room for a gram of each component, as a GPU keeps them."""
    return call.cut("T", call.size("Q") * call.pair_numbers())


def _pairs(call: Call) -> Pairs:
    """The backend's ``Pairs`` of the call's points."""
    return call.backend.pairs(call["x"], call.get("x2"), call.options.precision)

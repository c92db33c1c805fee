"""Turn a public function's arguments into an operator's named tensors and its options."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from fastvrf._activations import ACTIVATIONS
from fastvrf._bases import Bases, GaussianBases, HadamardDraws
from fastvrf._cholesky import without_absent
from fastvrf._torch_compat import only_vmap_is_active, read_unless_zero
from fastvrf._zero_weights import zero_rows
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import Tensors


def options(
    *,
    backend: str | None,
    precision: str,
    jitter: float = 0.0,
    check: bool = True,
    scale: float | None = None,
    activation: str = "cos",
) -> Options:
    """Check the keywords, and make their record. ``bases`` and ``select`` check the two names."""
    if precision not in ("full", "fast"):
        raise ValueError(f"precision is {precision!r}; it must be 'full' or 'fast'")
    if scale is not None:
        scale = number("scale", scale, "a number or None", signed=True)
    if type(jitter) is not float or jitter != 0.0:
        jitter = number("jitter", jitter)
    return Options(backend, precision, jitter, check, scale, activation)


def bases(omega: Bases, bias: Tensor | None, points: Tensor, activation: str) -> Tensors:
    """The tensors that stand for omega and the bias, in whichever form they were given."""
    if not (isinstance(activation, str) and activation in ACTIVATIONS):
        raise ValueError(f"activation is {activation!r}; it must be 'cos', 'sincos' or 'relu'")
    if isinstance(omega, GaussianBases):
        tensors = _draws(omega.draws, points) | {"mean": omega.mean, "std": omega.std}
    else:
        tensors = _draws(omega, points)
    tensors["bias"] = _zero_bias(tensors, points, activation) if bias is None else bias
    return tensors


def _zero_bias(draws: Tensors, points: Tensor, activation: str) -> Any:
    """The bias that None stands for. If the draws are invalid, a later check will say so."""
    if activation == "cos":
        raise TypeError(
            "bias is None, but cosines alone estimate a kernel only with a bias that is uniform "
            "on [0, 2π); pass one, or use activation='sincos'"
        )
    if "omega" in draws:
        tensor, axis = draws["omega"], -2
    else:
        tensor, axis = draws["lengths"], -1
    is_valid = isinstance(tensor, Tensor) and not tensor.is_nested and tensor.dim() >= -axis
    return constant(points, 0.0, tensor.shape[axis] if is_valid else 1)


def _draws(draws: Tensor | HadamardDraws, points: Tensor) -> Tensors:
    """The tensors of dense or Hadamard draws. The latter's width, which none shows, is checked."""
    if not isinstance(draws, HadamardDraws):
        return {"omega": draws}
    if isinstance(points, Tensor) and points.dim() > 1 and points.shape[-1] != draws.width:
        raise ValueError(
            f"the HadamardDraws have width {draws.width} but the points have width "
            f"{points.shape[-1]}; the two must be equal"
        )
    return {"signs": draws.signs, "lengths": draws.lengths}


def system(
    like: Tensor,
    ridge: Tensor | float,
    mask: Tensor | None,
    sample_weight: Tensor | None,
    name: str = "ridge",
) -> Tensors:
    """The ridge, as a tensor, and the mask and weights if there are any."""
    if not isinstance(ridge, Tensor):
        ridge = constant(like, number(name, ridge, "a number or a tensor"))
    return {name: ridge} | mask_and_weights(like, mask, sample_weight)


def ridges(like: Tensor, values: Tensor | Sequence[float]) -> Tensor:
    """Several ridges, as a tensor ``[R]``."""
    if not isinstance(values, Tensor):
        if isinstance(values, str) or not isinstance(values, Iterable):
            kind = type(values).__name__
            raise TypeError(f"ridges is of type {kind}; it must be a list of numbers or a tensor")
        numbers = [number("one of the ridges", value) for value in values]
        one = constant(like, 1.0)
        if numbers and isinstance(one, Tensor):  # filled, since a copy to a GPU waits for it
            values = torch.stack([one * value for value in numbers])
        else:
            values = torch.tensor(numbers)
    if values.dim() != 1 or values.shape[0] == 0:
        raise ValueError(f"ridges has shape {list(values.shape)}; it must be [R], with R ≥ 1")
    return values


def mask_and_weights(like: Tensor, mask: Tensor | None, sample_weight: Tensor | None) -> Tensors:
    """The mask and the sample weights, if they are given. Integer weights become floating point."""
    tensors = {} if mask is None else {"mask": mask}
    if sample_weight is None:
        return tensors
    if isinstance(sample_weight, Tensor) and isinstance(one := constant(like, 1.0), Tensor):
        are_counts = not (sample_weight.is_floating_point() or sample_weight.is_complex())
        if are_counts:
            sample_weight = sample_weight.to(one.dtype)
    return tensors | {"sample_weight": sample_weight}


def absent_rows_masked(tensors: Tensors, check: bool) -> Tensors:
    """The checked tensors with each row of weight 0 masked, as the passes take them.

    With ``check``, a weight that is negative or not finite raises.
    """
    mask, weights = without_absent(tensors.get("mask"), tensors.get("sample_weight"))
    if mask is None or weights is None:
        return tensors
    if check and read_unless_zero(weights.isnan().any()):
        raise ValueError(
            "sample_weight has a negative or non-finite entry; each must be finite and ≥ 0"
        )
    return tensors | {"mask": mask, "sample_weight": weights}


def raw_weight(tensors: Tensors) -> Tensors:
    """The weights with their zeros, as one more tensor, if a gradient by a zero may be needed."""
    mask = tensors.get("mask")
    weights = tensors["sample_weight"]
    if "raw_weight" in tensors or zero_rows(mask, weights) is None:
        return {}
    return {"raw_weight": weights if mask is None else torch.where(mask, weights, 1)}


def constant(like: Any, value: float, *shape: int) -> Any:
    """A tensor of this shape and value to go with ``like``, whose faults a later check reports."""
    if not isinstance(like, Tensor) or not like.is_floating_point() or like.layout != torch.strided:
        return value
    dtype = like.dtype if like.itemsize > 2 else torch.float32
    if torch.compiler.is_compiling():  # as a factor, the number is not compiled in
        return like.new_ones(shape, dtype=dtype) * value
    if only_vmap_is_active():  # new_full would make one for each index
        return torch.full(shape, value, dtype=dtype, device=like.device)
    return like.new_full(shape, value, dtype=dtype)


def number(name: str, value: Any, form: str = "a number", signed: bool = False) -> float:
    """The value as a float, if it is finite and, unless ``signed``, not negative.

    ``form`` tells the user what else would have been accepted.
    """
    if type(value) is not float:
        if not isinstance(value, Real) or isinstance(value, bool):
            raise TypeError(f"{name} is of type {type(value).__name__}; it must be {form}")
        value = float(value)
    if not -math.inf < value < math.inf or (value < 0 and not signed):
        raise ValueError(f"{name} is {value}; it must be finite{'' if signed else ' and ≥ 0'}")
    return value

"""Checks of the arguments that need not be tensors."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from fastvrf._activations import ACTIVATIONS
from fastvrf._bases import Bases, GaussianBases, HadamardDraws
from fastvrf.backends import select
from fastvrf.ops.engine.gpu import BY_DEFAULT


def bases(omega: Bases, bias: Tensor | None, points: Tensor, activation: str) -> dict[str, Tensor]:
    if not (isinstance(activation, str) and activation in ACTIVATIONS):
        raise ValueError(f"activation is {activation!r}; it must be 'cos', 'sincos' or 'relu'")
    if isinstance(omega, GaussianBases):
        tensors = _draws(omega.draws, points) | {"mean": omega.mean, "std": omega.std}
    else:
        tensors = _draws(omega, points)
    tensors["bias"] = _zero_bias(tensors, points, activation) if bias is None else bias
    return tensors


def _zero_bias(draws: dict[str, Tensor], points: Tensor, activation: str) -> Any:
    """If the draws are unfit, a later check will say so."""
    if activation == "cos":
        raise TypeError(
            "bias is None, but cosines alone estimate a kernel only with a bias that is uniform "
            "on [0, 2π); pass one, or use activation='sincos'"
        )
    rows, axis = (draws["omega"], 2) if "omega" in draws else (draws["lengths"], 1)
    fit = isinstance(rows, Tensor) and not rows.is_nested and rows.dim() >= axis
    return constant(points, 0.0, rows.shape[-axis] if fit else 1)


def _draws(draws: Tensor | HadamardDraws, points: Tensor) -> dict[str, Tensor]:
    """No tensor of ``HadamardDraws`` shows their width, so it is checked here."""
    if not isinstance(draws, HadamardDraws):
        return {"omega": draws}
    if isinstance(points, Tensor) and points.dim() > 1 and points.shape[-1] != draws.width:
        raise ValueError(
            f"the HadamardDraws have width {draws.width} but the points have width "
            f"{points.shape[-1]}; the two must be equal"
        )
    return {"signs": draws.signs, "lengths": draws.lengths}


def system(
    like: Tensor, ridge: Tensor | float, mask: Tensor | None, name: str = "ridge"
) -> dict[str, Tensor]:
    """The ridge, as a tensor, and the mask if there is one."""
    if not isinstance(ridge, Tensor):
        ridge = constant(like, number(name, ridge, "a number or a tensor"))
    return {name: ridge} if mask is None else {name: ridge, "mask": mask}


def constant(like: Any, value: float, *shape: int) -> Any:
    """The number as a tensor to go with ``like``. If that is unfit, a later check will say so."""
    if not isinstance(like, Tensor) or not like.is_floating_point() or like.layout != torch.strided:
        return value
    dtype = like.dtype if like.itemsize > 2 else torch.float32
    if torch.compiler.is_compiling():  # as a factor, the number is not compiled in
        return like.new_ones(shape, dtype=dtype) * value
    return like.new_full(shape, value, dtype=dtype)


def options(backend: str | None, precision: str, device: torch.device) -> str:
    """Check both, and give the name of the back end to run."""
    if precision not in ("full", "fast"):
        raise ValueError(f"precision is {precision!r}; it must be 'full' or 'fast'")
    name = select(backend, device)
    return BY_DEFAULT if name == "cuda" and backend is None else name


def scale(value: float | None) -> float | None:
    return None if value is None else number("scale", value, "a number or None", signed=True)


def number(name: str, value: Any, form: str = "a number", signed: bool = False) -> float:
    if type(value) is not float:
        if not isinstance(value, Real) or isinstance(value, bool):
            raise TypeError(f"{name} is of type {type(value).__name__}; it must be {form}")
        value = float(value)
    if not -math.inf < value < math.inf or (value < 0 and not signed):
        raise ValueError(f"{name} is {value}; it must be finite{'' if signed else ' and ≥ 0'}")
    return value

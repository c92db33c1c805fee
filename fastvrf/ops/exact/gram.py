"""The exact gram matrix of any covariance."""

import contextlib
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fastvrf.covariances import Polynomial
from fastvrf.covariances.base import Constant, CovarianceLike, Product, Scaled, Sum, diagonal
from fastvrf.covariances.parameters import per_task
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply, layout_of
from fastvrf.engine.operator import autocast_is_on
from fastvrf.ops.exact import fused

_FIELDS = fused.PARAMETERS | {Polynomial: ("offset",), Scaled: ("scale",), Constant: ("constant",)}


def gram(
    covariance: CovarianceLike,
    x: Tensor,
    x2: Tensor | None = None,
    *,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The exact Gram matrix K = k(x, x2).

    Args:
        covariance: a kernel function from ``fastvrf.covariances``, or any callable ``k(x, x2)``
            written in torch.
        x: points, ``[..., n, d]``.
        x2: other points, ``[..., m, d]``. By default x, which takes half the work, and gives an
            exactly symmetric Gram matrix.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        ``[..., n, m]``.

    Example:
        >>> from fastvrf.covariances import RBF, Linear
        >>> gram(2.0 * RBF(1.0) + Linear(), torch.tensor([[0.0], [100.0]])).tolist()
        [[2.0, 0.0], [0.0, 10002.0]]
    """
    points = {"x": x} if x2 is None or x2 is x else {"x": x, "x2": x2}
    if type(covariance) not in fused.PARAMETERS:  # else one operator checks all there is
        covariance, points = checked(covariance, points, backend, precision)
    return evaluate(covariance, points, backend, precision)


def checked(
    covariance: CovarianceLike, tensors: dict[str, Tensor], backend: str | None, precision: str
) -> tuple[CovarianceLike, dict[str, Tensor]]:
    """Check every argument before any part runs, and widen what is in half precision."""
    tasks: tuple[int, ...] = ()
    half = False
    for parameters in _parameters(covariance):
        layout = layout_of({"x": tensors["x"]} | parameters, tasks)
        tasks, half = layout.batch, half or layout.half
    layout = layout_of(tensors, tasks)
    arguments.options(backend, precision, layout.device)
    if layout.half:
        tensors = {name: t if name == "mask" else t.float() for name, t in tensors.items()}
    return _widened(covariance) if half else covariance, tensors


def evaluate(covariance: Any, points: dict[str, Tensor], *options: Any) -> Tensor:
    """The gram of ``x`` and ``x2``, with each part of the covariance fused if it can be."""
    kind = type(covariance)  # a subclass may have another formula
    if kind in fused.PARAMETERS:
        operator, parameters = fused.operator_for(covariance, points["x"])
        return apply(operator, points | parameters, *options)[0]
    if kind is Polynomial:
        return covariance._of_products(apply(fused.LINEAR, points, *options)[0])
    if kind is Scaled:
        return evaluate(covariance.covariance, points, *options) * per_task(covariance.scale, 2)
    if kind is Sum or kind is Product:
        left = evaluate(covariance.left, points, *options)
        right = evaluate(covariance.right, points, *options)
        return left + right if kind is Sum else left * right
    x, x2 = points["x"], points.get("x2", points["x"])
    with _without_autocast(x):
        return _check_result("covariance", covariance(x, x2), x, (x.shape[-2], x2.shape[-2]))


def evaluate_diagonal(covariance: CovarianceLike, x: Tensor, task_dims: int) -> Tensor:
    with _without_autocast(x):
        result = _check_result("covariance.diagonal", diagonal(covariance, x), x, (x.shape[-2],))
    if result.dim() > task_dims + 1:  # a whole gram, or a column that a sum has broadcast
        raise ValueError(
            f"covariance.diagonal returned shape {list(result.shape)} for points of shape "
            f"{list(x.shape)}; in every part of the covariance it must return [..., {x.shape[-2]}]"
        )
    return result


def _without_autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    kind = x.device.type
    return torch.autocast(kind, enabled=False) if autocast_is_on(kind) else contextlib.nullcontext()


def _check_result(name: str, result: Any, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """What a user's own code returned."""
    if not isinstance(result, Tensor) or result.dtype != x.dtype:
        found = result.dtype if isinstance(result, Tensor) else type(result).__name__
        raise TypeError(f"{name} returned {found}; it must return a tensor of {x.dtype}, as x is")
    if result.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{name} returned shape {list(result.shape)}; for these points it must return "
            f"[..., {', '.join(map(str, shape))}]"
        )
    return result


def _parameters(covariance: Any) -> list[dict[str, Tensor]]:
    """The tensors of each part that has any, by their names in ``shapes.INPUTS``."""
    kind = type(covariance)
    if kind is Sum or kind is Product:
        return _parameters(covariance.left) + _parameters(covariance.right)
    if not callable(covariance) or isinstance(covariance, type):
        found = "a class" if callable(covariance) else f"of type {kind.__name__}"
        raise TypeError(
            f"covariance is {found}; it must be a value such as RBF(1.0) or Linear(), "
            "or a function k(x, x2)"
        )
    tensors = fused.tensors_of(covariance, _FIELDS.get(kind, ()))
    inner = _parameters(covariance.covariance) if kind is Scaled else []
    return [tensors, *inner] if tensors else inner


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float()
    if type(value) not in _FIELDS and type(value) not in (Sum, Product):
        return value
    return replace(value, **{name: _widened(field) for name, field in vars(value).items()})

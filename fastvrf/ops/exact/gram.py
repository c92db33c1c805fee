"""The exact gram matrix of any covariance."""

import contextlib
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike, diagonal
from fastvrf.covariances.built_in import is_built_in
from fastvrf.covariances.copies import with_parameters
from fastvrf.engine import arguments
from fastvrf.engine.autograd import layout_of
from fastvrf.engine.formulas import autocast_is_on
from fastvrf.engine.options import Options
from fastvrf.engine.selection import select
from fastvrf.engine.shapes import Layout, Tensors, in_dtype
from fastvrf.ops.exact import fused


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
    options = arguments.options(backend=backend, precision=precision)
    if (operator := fused.operator_of(covariance)) is not None:  # which checks all there is
        return fused.run(operator, covariance, points, options)
    covariance, points = checked(covariance, points, options)
    return evaluate(covariance, points, options)


def checked(
    covariance: CovarianceLike, tensors: Tensors, options: Options
) -> tuple[CovarianceLike, Tensors]:
    """Check every argument before any part runs, and widen what is in half precision."""
    tasks, half = _check_parameters(covariance, tensors["x"])
    layout = layout_of(tensors, tasks)
    select(options.backend, layout.device)  # for its checks
    if layout.half:
        tensors = in_dtype(tensors, torch.float32)
    if half:
        covariance = with_parameters(covariance, lambda tensor, dims: tensor.float())
    return covariance, tensors


def layout_with(covariance: CovarianceLike, tensors: Tensors) -> Layout:
    """The tensors' layout, whose tasks include those of the covariance's built-in parts."""
    tasks, _ = _check_parameters(covariance, tensors["x"])
    return layout_of(tensors, tasks)


def _check_parameters(covariance: CovarianceLike, x: Tensor) -> tuple[tuple[int, ...], bool]:
    """Check the built-in parts' tensors. Gives their tasks, and whether any has half precision."""
    tasks: tuple[int, ...] = ()
    half = False
    for parameters in parameters_of(covariance):
        layout = layout_of({"x": x} | parameters, tasks)
        tasks = layout.batch
        half = half or layout.half
    return tasks, half


def evaluate(covariance: CovarianceLike, points: Tensors, options: Options) -> Tensor:
    """The gram of checked points ``x`` and ``x2``, with each part fused if it can be."""
    if (operator := fused.operator_of(covariance)) is not None:
        return fused.run(operator, covariance, points, options)
    if is_built_in(covariance):
        combined = covariance.from_grams(partial(evaluate, points=points, options=options))
        if combined is not None:
            return combined
    x = points["x"]
    x2 = points.get("x2", x)
    with _without_autocast(x):
        return _check_result("covariance", covariance(x, x2), x, (x.shape[-2], x2.shape[-2]))


def evaluate_diagonal(covariance: CovarianceLike, x: Tensor, task_dims: int) -> Tensor:
    """k(x, x) for each point, with at most this many task dimensions."""
    with _without_autocast(x):
        result = _check_result("covariance.diagonal", diagonal(covariance, x), x, (x.shape[-2],))
    if result.dim() > task_dims + 1:  # a whole gram, or a column that a sum has broadcast
        raise ValueError(
            f"covariance.diagonal returned shape {list(result.shape)} for points of shape "
            f"{list(x.shape)}; in every part of the covariance it must return [..., {x.shape[-2]}]"
        )
    return result


def _without_autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    """A context with autocast off on x's device."""
    kind = x.device.type
    return torch.autocast(kind, enabled=False) if autocast_is_on(kind) else contextlib.nullcontext()


def _check_result(name: str, result: Any, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """What a user's own code returned, if it is a tensor of x's dtype that ends in this shape."""
    if not isinstance(result, Tensor) or result.dtype != x.dtype:
        found = result.dtype if isinstance(result, Tensor) else type(result).__name__
        raise TypeError(f"{name} returned {found}; it must return a tensor of {x.dtype}, as x is")
    if result.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{name} returned shape {list(result.shape)}; for these points it must return "
            f"[..., {', '.join(map(str, shape))}]"
        )
    return result


def parameters_of(covariance: Any) -> list[Tensors]:
    """The tensors of each built-in part that has any. Raises for a part that is no covariance."""
    if is_built_in(covariance):
        own = fused.named_parameters(covariance)
        found = [own] if own else []
        for name in covariance.PARTS:
            found += parameters_of(getattr(covariance, name))
        return found
    if not callable(covariance) or isinstance(covariance, type):
        what = "a class" if callable(covariance) else f"of type {type(covariance).__name__}"
        raise TypeError(
            f"covariance is {what}; it must be a value such as RBF(1.0) or Linear(), "
            "or a function k(x, x2)"
        )
    return []

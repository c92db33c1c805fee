"""An exact gram times a matrix, for any covariance, without ever holding the gram."""

from functools import partial

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced, only_vmap_is_active
from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.built_in import is_built_in
from fastvrf.covariances.copies import custom_parts, with_parameters
from fastvrf.engine import arguments
from fastvrf.engine.autograd import layout_of
from fastvrf.engine.mapping import OutsideVmap
from fastvrf.engine.options import Options
from fastvrf.engine.selection import workspace_on
from fastvrf.engine.shapes import INPUTS, Tensors
from fastvrf.ops.exact import fused, gram, unfused_matmul
from fastvrf.ops.folding import by_folding, shared_axes

STORED_GRAMS = 16  # of the largest size that ``storing_pays`` for, which fill the workspace


def gram_matmul(
    covariance: CovarianceLike,
    x: Tensor,
    values: Tensor,
    x2: Tensor | None = None,
    *,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The exact Gram matrix times a matrix, k(x, x2) values, in memory linear in the points.

    Neither pass stores the Gram matrix: each computes it a tile at a time.

    Args:
        covariance: a kernel function from ``fastvrf.covariances``, or any callable ``k(x, x2)``
            written in torch.
        x: points, ``[..., n, d]``.
        values: a row for each point of x2, ``[..., m, C]``.
        x2: other points, ``[..., m, d]``. By default x, whose pairs a CPU then computes only once.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        ``[..., n, C]``.

    Example:
        >>> from fastvrf.covariances import RBF
        >>> x, values = torch.tensor([[0.0], [0.0], [100.0]]), torch.tensor([[1.0], [2.0], [4.0]])
        >>> gram_matmul(RBF(1.0), x, values).tolist()
        [[3.0], [3.0], [4.0]]
    """
    points = {"x": x} if x2 is None or x2 is x else {"x": x, "x2": x2}
    options = arguments.options(backend=backend, precision=precision)
    covariance, tensors = gram.checked(covariance, points | {"values": values}, options)
    return multiply(covariance, tensors, options)


def storing_pays(tensors: Tensors) -> bool:
    """Whether predictions should store the gram of ``x`` and ``x2``, and not be a ``multiply``.

    They should if it is small and a backward pass will follow, which would compute it again.
    """
    wanted = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values())
    if not wanted or is_traced():
        return False
    layout = layout_of(tensors, ())
    numbers = layout.sizes["T"] * layout.sizes["n"] * layout.sizes["m"]
    return numbers * layout.dtype.itemsize <= workspace_on(layout.device) // STORED_GRAMS


def multiply(covariance: CovarianceLike, tensors: Tensors, options: Options) -> Tensor:
    """k(x, x2) values, for checked tensors of those names, with each part fused if it can be."""
    if is_built_in(covariance) and covariance.IS_LINEAR_IN_PARTS:
        combined = covariance.from_grams(partial(multiply, tensors=tensors, options=options))
        assert combined is not None
        return combined.contiguous()
    if only_vmap_is_active() and not custom_parts(covariance):
        return _outside_vmap(covariance, tensors, options)
    if axes := _foldable_axes("x", covariance, tensors):
        rows = by_folding(
            lambda x: _by_columns(covariance, tensors | {"x": x}, options), tensors["x"], axes
        )
        return rows.contiguous()
    return _by_columns(covariance, tensors, options)


def _outside_vmap(covariance: CovarianceLike, tensors: Tensors, options: Options) -> Tensor:
    """``multiply`` outside the innermost ``vmap``, where it sees all tasks and what they share."""
    with OutsideVmap(len(gram.layout_with(covariance, tensors).batch)) as outside:
        lowered = {name: outside.lower(tensor, 2) for name, tensor in tensors.items()}
        return outside.lift(multiply(with_parameters(covariance, outside.lower), lowered, options))


def _by_columns(covariance: CovarianceLike, tensors: Tensors, options: Options) -> Tensor:
    """``multiply``, where tasks that differ only in their values become more columns."""
    if not (axes := _foldable_axes("values", covariance, tensors)):
        return _unfolded(covariance, tensors, options)

    def work(columns: Tensor) -> Tensor:
        return _unfolded(covariance, tensors | {"values": columns.mT}, options).mT

    return by_folding(work, tensors["values"].mT, axes).mT.contiguous()


def _foldable_axes(name: str, covariance: CovarianceLike, tensors: Tensors) -> list[int]:
    """The axes along which the tensor of this name has tasks, and nothing else has."""
    own = tensors[name]
    if own.dim() == 2 or (name == "x" and "x2" not in tensors):
        return []
    axes = shared_axes(own, tensors["x" if name == "values" else "values"])
    if not axes or custom_parts(covariance):  # whose tasks are hidden
        return []
    others = [tensors["x2"]] if "x2" in tensors else []
    for parameters in gram.parameters_of(covariance):
        others += [t[(..., *[None] * (2 - len(INPUTS[key])))] for key, t in parameters.items()]
    return [axis for axis in axes if all(axis in shared_axes(own, other) for other in others)]


def _unfolded(covariance: CovarianceLike, tensors: Tensors, options: Options) -> Tensor:
    """``multiply`` for one part: by its operator, if it has one."""
    if (operator := fused.matmul_operator_of(covariance)) is not None:
        return fused.run(operator, covariance, tensors, options)
    return unfused_matmul.multiply(covariance, tensors, options)

"""A posterior's work, cut along its tasks and its queries to fit the workspace."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced
from fastvrf.backends import BACKENDS
from fastvrf.covariances.copies import custom_parts, with_parameters
from fastvrf.engine.shapes import INPUTS
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.conditioned import Conditioned

CROSS_GRAMS = 16  # matrices of a block's size that share the workspace
FEWEST_QUERIES = 512  # in a block, on a support of as many: each block reads the whole factor
_OWN_DIMS = {  # of a posterior's tensors, after their tasks
    "_x": 2,
    "_y": 2,
    "_mask": 1,
    "_ridge": 0,
    "_noise": 1,
    "_alpha": 2,
    "_logdet": 0,
    "_factor": 2,
}


def by_tasks(
    work: Callable[..., list[Tensor]],
    posterior: Conditioned,
    matrices: Sequence[Tensor],
    tasks: Sequence[int],
    each: int,
) -> list[Tensor]:
    """``work(posterior, *matrices)``, on as many tasks at a time as fit the workspace.

    Args:
        work: gives a matrix with all the ``tasks``, and perhaps more results with the same tasks.
        posterior: cut along with the matrices.
        matrices: tensors with two dimensions after their tasks.
        tasks: the shape to cut. Along a dimension of size 1, or one that it lacks, nothing is cut.
        each: the bytes that one task needs.
    """
    count, budget = math.prod(tasks), _workspace(posterior._x)
    if is_traced() or count <= 1 or count * each <= budget or _has_hidden_tasks(posterior):
        return work(posterior, *matrices)
    first = next(index for index, size in enumerate(tasks) if size > 1)
    axis, total = first - len(tasks), tasks[first]
    step = max(1, budget // (each * count // total))

    def part(start: int) -> list[Tensor]:
        length = min(step, total - start)

        def cut(tensor: Tensor, own_dims: int) -> Tensor:
            dim = axis - own_dims
            shared = tensor.dim() < -dim or tensor.shape[dim] == 1
            return tensor if shared else tensor.narrow(dim, start, length)

        some = [cut(matrix, 2) for matrix in matrices]
        return by_tasks(work, _sliced(posterior, cut), some, (length, *tasks[first + 1 :]), each)

    return _gathered(map(part, range(0, total, step)), axis - 2, total)


def by_queries(
    work: Callable[[Tensor], list[Tensor]], posterior: Conditioned, query: Tensor
) -> list[Tensor]:
    """``work(query)``, whose results have a row or a number for each query, a block at a time."""
    n, m = posterior._alpha.shape[-2], query.shape[-2]
    if is_traced() or m <= min(n, FEWEST_QUERIES):
        return work(query)
    budget = _workspace(query) // CROSS_GRAMS
    each = math.prod(tasks_of(posterior, query)) * (n + query.shape[-1]) * query.itemsize
    size = max(min(n, FEWEST_QUERIES), budget // max(1, each), 1)
    if m <= size:
        return work(query)
    return _gathered(map(work, query.split(size, -2)), -2, m)


def least_block(posterior: Conditioned, query: Tensor) -> int:
    """The numbers in one task's cross gram and queries, for the least block of ``by_queries``."""
    n, (m, width) = posterior._alpha.shape[-2], query.shape[-2:]
    return (n + width) * min(m, n, FEWEST_QUERIES)


def tasks_of(posterior: Conditioned, query: Tensor) -> tuple[int, ...]:
    """The tasks that have a cross gram of their own. The targets may have more."""
    own, asked = posterior._factor.shape[:-2], query.shape[:-2]
    if own and asked and own != asked:
        return torch.broadcast_shapes(own, asked)
    return own or asked


def _workspace(like: Tensor) -> int:
    return BACKENDS["cpu" if like.is_cpu else "cuda"].workspace


def _has_hidden_tasks(posterior: Conditioned) -> bool:
    """Whether a user's kernel function has tasks of its own, which cannot be cut."""
    x, options = posterior._x, posterior._solving[:2]
    point = x[(slice(1),) * (x.dim() - 1)]
    grams = (gram.evaluate(k, {"x": point}, *options) for k in custom_parts(posterior._covariance))
    return any(math.prod(each.shape[:-2]) > 1 for each in grams)


def _sliced(posterior: Conditioned, cut: Callable[[Tensor, int], Tensor]) -> Conditioned:
    covariance = with_parameters(
        posterior._covariance, lambda name, tensor: cut(tensor, len(INPUTS[f"covariance.{name}"]))
    )
    fields = {name: getattr(posterior, name) for name in _OWN_DIMS}
    fields = {name: cut(t, _OWN_DIMS[name]) for name, t in fields.items() if t is not None}
    return replace(posterior, _covariance=covariance, **fields)


def _gathered(parts: Iterable[list[Tensor]], axis: int, total: int) -> list[Tensor]:
    """Like ``torch.cat``, for which small results among freed grams would keep those in use.

    The axis counts from the end of a part's first result. The others have it as far from the start.
    """
    results: list[Tensor] = []
    start = 0
    for part in parts:
        dim, length = part[0].dim() + axis, part[0].shape[axis]
        if not results:
            results = [t.new_empty(*t.shape[:dim], total, *t.shape[dim + 1 :]) for t in part]
        for result, tensor in zip(results, part, strict=True):
            result.narrow(dim, start, length).copy_(tensor)
        start += length
    return results

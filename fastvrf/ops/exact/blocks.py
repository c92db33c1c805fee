"""A posterior's work, cut along its tasks and its queries to fit the workspace."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced, only_vmap_is_active
from fastvrf.covariances.copies import custom_parts, with_parameters
from fastvrf.engine.chunking import chunk_length, chunks
from fastvrf.engine.mapping import OutsideVmap
from fastvrf.engine.selection import workspace_on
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


def outside_vmap(
    work: Callable[[Conditioned, Tensor], list[Tensor]], posterior: Conditioned, query: Tensor
) -> list[Tensor]:
    """``work(posterior, query)``, with what ``vmap`` maps as tasks, which it can cut and fold.

    Each of its results has all the tasks. A user's kernel function may hide mapped tensors, so
    with one it stays within the ``vmap``.
    """
    if not only_vmap_is_active() or custom_parts(posterior._covariance):
        return work(posterior, query)
    with OutsideVmap(max(posterior._alpha.dim(), query.dim()) - 2) as outside:
        results = outside_vmap(work, _sliced(posterior, outside.lower), outside.lower(query, 2))
        return [outside.lift(result) for result in results]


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
    count = math.prod(tasks)
    budget = workspace_on(posterior._x.device)
    if is_traced() or count <= 1 or count * each <= budget or _has_hidden_tasks(posterior):
        return work(posterior, *matrices)
    first = next(index for index, size in enumerate(tasks) if size > 1)
    axis = first - len(tasks)
    total = tasks[first]

    def part(window: slice) -> list[Tensor]:
        length = window.stop - window.start

        def cut(tensor: Tensor, own_dims: int) -> Tensor:
            dim = axis - own_dims
            shared = tensor.dim() < -dim or tensor.shape[dim] == 1
            return tensor if shared else tensor.narrow(dim, window.start, length)

        some = [cut(matrix, 2) for matrix in matrices]
        return by_tasks(work, _sliced(posterior, cut), some, (length, *tasks[first + 1 :]), each)

    windows = chunks(total, room=budget, each=each * count // total, even=False)
    return _gathered(map(part, windows), axis - 2, total)


def by_queries(
    work: Callable[[Tensor], list[Tensor]], posterior: Conditioned, query: Tensor
) -> list[Tensor]:
    """``work(query)``, whose results have a row or a number for each query, a block at a time."""
    n, m = posterior._alpha.shape[-2], query.shape[-2]
    if is_traced() or m <= min(n, FEWEST_QUERIES):
        return work(query)
    budget = workspace_on(query.device) // CROSS_GRAMS
    each = math.prod(tasks_of(posterior, query)) * (n + query.shape[-1]) * query.itemsize
    size = max(min(n, FEWEST_QUERIES), chunk_length(room=budget, each=each))
    if m <= size:
        return work(query)
    return _gathered(map(work, query.split(size, -2)), -2, m)


def least_block(posterior: Conditioned, query: Tensor) -> int:
    """The numbers in one task's cross gram and queries, for the least block of ``by_queries``."""
    n = posterior._alpha.shape[-2]
    m, width = query.shape[-2:]
    return (n + width) * min(m, n, FEWEST_QUERIES)


def tasks_of(posterior: Conditioned, query: Tensor) -> tuple[int, ...]:
    """The tasks that have a cross gram of their own. The targets may have more."""
    own, asked = posterior._factor.shape[:-2], query.shape[:-2]
    if own and asked and own != asked:
        return torch.broadcast_shapes(own, asked)
    return own or asked


def _has_hidden_tasks(posterior: Conditioned) -> bool:
    """Whether a user's kernel function has tasks of its own, which cannot be cut."""
    x = posterior._x
    point = x[(slice(1),) * (x.dim() - 1)]
    parts = custom_parts(posterior._covariance)
    grams = (gram.evaluate(part, {"x": point}, posterior._options) for part in parts)
    return any(math.prod(each.shape[:-2]) > 1 for each in grams)


def _sliced(posterior: Conditioned, cut: Callable[[Tensor, int], Tensor]) -> Conditioned:
    """The posterior with ``cut(tensor, its dimensions after the tasks)`` for each tensor."""
    covariance = with_parameters(posterior._covariance, cut)
    fields = {name: getattr(posterior, name) for name in _OWN_DIMS}
    fields = {name: cut(t, _OWN_DIMS[name]) for name, t in fields.items() if t is not None}
    return replace(posterior, _covariance=covariance, **fields)


def _gathered(parts: Iterable[list[Tensor]], axis: int, total: int) -> list[Tensor]:
    """Join the parts' results along an axis, which counts from the end of the first result.

    The other results have it as far from their start. With ``torch.cat``, small results that
    lay among freed grams would keep that memory in use.
    """
    results: list[Tensor] = []
    start = 0
    for part in parts:
        dim = part[0].dim() + axis
        length = part[0].shape[axis]
        if not results:
            results = [t.new_empty(*t.shape[:dim], total, *t.shape[dim + 1 :]) for t in part]
        for result, tensor in zip(results, part, strict=True):
            result.narrow(dim, start, length).copy_(tensor)
        start += length
    return results

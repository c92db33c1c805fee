"""``torch.vmap`` as one more task dimension.

While no other transform is active, a call steps out of the innermost ``vmap``. It runs on the
tensors that the mapped ones wrap, as the batched call would, and ordinary autograd records it.
Within nested ones it does so once for each.
"""

import math
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from fastvrf import _torch_compat as compat
from fastvrf.engine import shapes
from fastvrf.engine.chunking import chunk_length
from fastvrf.engine.options import Options
from fastvrf.engine.selection import least_workspace_on
from fastvrf.engine.shapes import DIMS, PER_TASK, STRUCTURE, Layout, Tensors


class OutsideVmap:
    """A context in which the innermost ``vmap`` is off. It needs ``only_vmap_is_active``.

    A mapped tensor may be used there only through ``lower``.

    Args:
        task_dims: how many task dimensions the call has of its own.
    """

    def __init__(self, task_dims: int) -> None:
        self.task_dims = task_dims
        self.level, self.size = compat.innermost_vmap()
        self.maps_any = False  # of the tensors that were lowered

    def __enter__(self) -> Self:
        self._transform = compat.pop_transform()
        return self

    def __exit__(self, *error: object) -> None:
        compat.push_transform(self._transform)

    def lower(self, tensor: Tensor, own_dims: int) -> Tensor:
        """A view with the mapped dimension before all task dimensions, if the tensor has one.

        ``own_dims`` is the number of its dimensions after the tasks.
        """
        tensor, axis = compat.without_mapping(tensor, self.level)
        if axis is None:
            return tensor
        self.maps_any = True
        if axis != 0:
            tensor = tensor.movedim(axis, 0)
        for _ in range(1 + self.task_dims + own_dims - tensor.dim()):
            tensor = tensor.unsqueeze(1)
        return tensor

    def lift(self, result: Tensor, axis: int = 0) -> Tensor:
        """A result that has all the tasks, from this axis on, as the ``vmap`` must see it."""
        return compat.with_mapping(result, axis, self.level) if self.maps_any else result

    def lower_named(self, tensors: Tensors) -> Tensors:
        """``lower`` an operator's tensors, with y expanded if only ridge or rows are mapped."""
        lowered = {name: self.lower(t, len(DIMS[name])) for name, t in tensors.items()}
        mapped = _mapped_names(tensors, lowered)
        if mapped and all(name in PER_TASK for name in mapped):
            y = lowered["y"]
            padding = [1] * (self.task_dims + 2 - y.dim())
            lowered["y"] = y.expand(self.size, *padding, *y.shape)
        return lowered

    def options_for(self, options: Options) -> Options:
        """The options for the lowered tensors: a mapped task that fails is NaN, with no error."""
        return options._replace(check=False) if self.maps_any and options.check else options


def run_mapped(
    run: Callable[[Tensors, Options], Sequence[Tensor]],
    tensors: Tensors,
    options: Options,
    layout: Layout,
    names: Sequence[str],
) -> list[Tensor]:
    """The first results of ``run``, which have these names, for tensors that ``vmap`` may map.

    ``layout`` is that of one index of the ``vmap``.
    """
    with OutsideVmap(len(layout.batch)) as outside:
        lowered = outside.lower_named(tensors)
        options = outside.options_for(options)
        mapped = _mapped_names(tensors, lowered)
        length = _longest_run(tensors, mapped, layout, names, outside.size)
        if any(name in STRUCTURE for name in mapped):  # a pass has one set of HadamardDraws
            indices = _pieces(lowered, {name: _unbound(name, lowered[name]) for name in mapped})
            parts = [run(piece, options)[: len(names)] for piece in indices]
            results = [torch.stack(each) for each in zip(*parts, strict=True)]
        elif length < outside.size:
            runs = _pieces(lowered, {name: lowered[name].split(length) for name in mapped})
            parts = [run(piece, options)[: len(names)] for piece in runs]
            results = [torch.cat(each) for each in zip(*parts, strict=True)]
        else:
            results = list(run(lowered, options)[: len(names)])
        return [outside.lift(result) for result in results]


def on_matrices(work: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    """``work(*matrices)`` outside the innermost ``vmap``, where it sees which share their tasks."""
    with OutsideVmap(max(matrix.dim() for matrix in matrices) - 2) as outside:
        return outside.lift(work(*[outside.lower(matrix, 2) for matrix in matrices]))


def _mapped_names(tensors: Tensors, lowered: Tensors) -> list[str]:
    """The names of the tensors that have the mapped dimension once they are lowered."""
    return [name for name, tensor in tensors.items() if lowered[name].dim() > tensor.dim()]


def _unbound(name: str, tensor: Tensor) -> Sequence[Tensor]:
    """A lowered tensor at each index of the ``vmap``. Those of ``HadamardDraws`` have no tasks."""
    if name in STRUCTURE:
        tensor = tensor.flatten(0, -1 - len(DIMS[name]))
    return tensor.unbind()


def _pieces(tensors: Tensors, cut: dict[str, Sequence[Tensor]]) -> list[Tensors]:
    """The tensors of one call for each piece of those that were cut."""
    pieces = zip(*cut.values(), strict=True)
    return [tensors | dict(zip(cut, piece, strict=True)) for piece in pieces]


def _longest_run(
    tensors: Tensors, mapped: Sequence[str], layout: Layout, names: Sequence[str], size: int
) -> int:
    """How many of the ``size`` indices of the ``vmap`` one call may take.

    If the call has tasks of its own, a tensor may have some task dimensions and lack others. A pass
    copies such a tensor, and the copies must fit half the workspace.
    """
    tasks = layout.sizes["T"]
    if tasks == 1 or not mapped:
        return size
    copied = 0
    for name, tensor in tensors.items():
        count = math.prod(tensor.shape[: tensor.dim() - len(DIMS[name])])
        is_partial = count < tasks if name in mapped else count > 1
        if is_partial:
            copied += tasks * tensor.numel() // count
    result_shapes = layout.shapes or shapes.with_shapes(layout).shapes
    if copied <= sum(math.prod(result_shapes[name]) for name in names):  # joining copies those
        return size
    room = least_workspace_on(layout.device) // 2
    return chunk_length(room=room, each=copied * layout.dtype.itemsize)

"""Tasks that share a matrix, folded into rows, so that the matrix is not copied for each."""

from collections.abc import Callable

from torch import Tensor


def shared_axes(rows: Tensor, matrix: Tensor) -> list[int]:
    """The axes, counted from the end, along which ``rows`` has tasks and ``matrix`` has none."""
    return [
        axis
        for axis in range(-rows.dim(), -2)
        if rows.shape[axis] != 1 and (-axis > matrix.dim() or matrix.shape[axis] == 1)
    ]


def by_folding(work: Callable[[Tensor], Tensor], rows: Tensor, axes: list[int]) -> Tensor:
    """``work(rows)``, in which each row of the result depends on that row of ``rows`` alone.

    The tasks along ``axes`` reach it as more rows.
    """
    if not axes:
        return work(rows)
    places = list(range(-2 - len(axes), -2))
    sizes = [rows.shape[axis] for axis in (*axes, -2)]
    folded = rows.movedim(axes, places).flatten(places[0], -2)
    for axis in reversed(axes):  # the other tasks keep their places
        folded = folded.unsqueeze(axis)
    return work(folded).squeeze(axes).unflatten(-2, sizes).movedim(places, axes)

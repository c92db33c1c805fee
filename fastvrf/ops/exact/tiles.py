"""The passes of a fused gram times a matrix, from the gram's own passes on a tile at a time.

A tile is made as k(x2, x), so that wide points are centered on x2, and no row of the result depends
on another. The backward pass computes each tile again.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from fastvrf.engine.call import GRAIN, ROW_WORKSPACE, Call
from fastvrf.engine.chunking import chunks
from fastvrf.engine.operator import Operator
from fastvrf.engine.shapes import Tensors


def tile_shape(n: int, m: int, each: int, room: int, square: bool) -> tuple[int, int]:
    """The most rows and columns in a tile of about ``room`` numbers, in a gram that is n × m.

    Where one side is short the other may be long, unless the tile must be ``square``. Each of its
    points then counts for ``each`` numbers too.
    """
    side = max(math.isqrt(room) // GRAIN, 1) * GRAIN
    if square or min(n, m) > side:
        return side, side
    longest = max(side, room // (min(n, m) + each))
    return (longest, side) if n > m else (side, longest)


def _windows(count: int, most: int) -> list[slice]:
    """Cut one side of a gram into its tiles."""
    return [slice(0, count)] if count <= most else chunks(count, room=most, grain=GRAIN)


class Tile(NamedTuple):
    """Some tasks' pairs of points, as parts of the call."""

    rows: Call  # whose window has the tile's points of x, and their results
    columns: Call  # and its points of x2, or other points of x, and their values

    def is_mirrored(self) -> bool:
        """Whether it also stands for its transpose, in the other triangle of a self-gram."""
        return "x2" not in self.rows.tensors and self.rows is not self.columns

    def gram_call(self, needs: Collection[str]) -> Call:
        """The call of the gram's operator whose result is the tile's transpose."""
        rows, columns = self
        tensors = {name: rows[name] for name in rows.tensors if name.startswith("covariance.")}
        tensors["x"] = columns[self.second()]
        if self.second() == "x2" or self.is_mirrored():
            tensors["x2"] = rows["x"]
        sizes = {"T": rows.size("T"), "n": columns.size("m"), "m": rows.size("n")}
        shared = tuple(name for name in rows.layout.shared if name.startswith("covariance."))
        layout = rows.layout._replace(sizes=rows.layout.sizes | sizes, shared=shared)
        return Call(rows.backend, rows.options, layout, tensors, needs)

    def second(self) -> str:
        """The name of the columns' points."""
        return "x2" if "x2" in self.rows.tensors else "x"


def forward(gram: Operator, call: Call) -> None:
    """Add K values, for the covariance whose gram this operator makes."""
    for strip in _strips(call):
        for tile in strip:
            rows, columns = tile
            made = tile.gram_call(("products",))
            gram.forward(made)
            transposed = made.results["products"]
            rows.add("multiplied", call.inner(transposed.mT, columns["values"].mT))
            if tile.is_mirrored():
                columns.add("multiplied", call.inner(transposed, rows["values"].mT))


def backward(gram: Operator, call: Call) -> None:
    """For the result's gradient G, that of the values is Kᵀ G, and that of K is G valuesᵀ."""
    for strip in _strips(call):
        of_parameters: Tensors = {}  # a strip's own sums, so that none is long
        for tile in strip:
            for name, term in _pull_back(gram, tile).items():
                total = of_parameters.get(name)
                of_parameters[name] = term if total is None else total.add_(term)
        for name, total in of_parameters.items():
            strip[0].rows.add(name, total)


def _pull_back(gram: Operator, tile: Tile) -> Tensors:
    """Add a tile's gradients of the points and the values, and return those of the parameters."""
    rows, columns = tile
    is_for_values = tuple(rows.needs) == ("values",)
    made = tile.gram_call(("products",) if is_for_values else gram.results)
    gram.forward(made)
    transposed = made.results.pop("products")
    grad = rows["multiplied.grad"]
    if "values" in rows.needs:
        columns.add("values", rows.inner(transposed, grad.mT))
        if tile.is_mirrored():
            rows.add("values", rows.inner(transposed.mT, columns["multiplied.grad"].mT))
    if is_for_values:
        return {}

    values = columns["values"]
    if tile.is_mirrored():
        values = torch.cat([values, columns["multiplied.grad"]], 2)
        grad = torch.cat([grad, rows["values"]], 2)
    tensors = made.tensors | made.results | {"products.grad": rows.inner(values, grad)}
    pulled = replace(made, tensors=tensors, needs=("x", "x2", *rows.needs), results={})
    gram.backward(pulled)
    columns.add(tile.second(), pulled.results.pop("x"))
    rows.add("x", pulled.results.pop("x2", None))
    return pulled.results


def _strips(call: Call) -> Iterator[list[Tile]]:
    """The tiles, in lists that share their tasks and rows. A self-gram has only its lower ones."""
    sizes = call.layout.sizes
    n, m = sizes["n"], sizes["m"]
    is_self_gram = "x2" not in call.tensors
    each = 2 * (sizes["d"] + sizes["C"]) + ROW_WORKSPACE
    room = call.backend.tile_numbers(call["x"]) // sizes.get("Q", 1)
    height, width = tile_shape(n, m, each, room, square=is_self_gram)
    height, width = min(n, height), min(m, width)
    for group in call.cut("T", (height + width) * each + 4 * height * width):
        if is_self_gram:
            blocks = _parts(group, "nm", _windows(n, height))
            for index, rows in enumerate(blocks):
                yield [Tile(rows, columns) for columns in blocks[: index + 1]]
        else:
            blocks = _parts(group, "m", _windows(m, width))
            for rows in _parts(group, "n", _windows(n, height)):
                yield [Tile(rows, columns) for columns in blocks]


def _parts(call: Call, letters: str, slices: list[slice]) -> list[Call]:
    """A part of the call for each slice, along the dimensions of these letters."""
    if len(slices) == 1:
        return [call]
    return [replace(call, window=call.window | dict.fromkeys(letters, each)) for each in slices]

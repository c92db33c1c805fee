"""What every launcher decides alike: the tile, and how far to split a sum."""

from typing import Any, NamedTuple

from fastvrf._activations import features_per_basis
from fastvrf._triton.tiles import PLAIN, Tile, TileTable

LONGEST_SUM = 8192  # terms in one program's running sum: beyond it rounding would pass 2 epsilon
SHORTEST_SUM = 128  # below it, a further split costs more than it spreads
FEW_TERMS = 16
CROWDED = 8192  # phases in a tile


class Plan(NamedTuple):
    tiles: TileTable
    precision: str  # "full" or "fast", for split float32 products; or "ieee", for plain ones
    processors: int
    scratch: int  # bytes that one temporary may take
    activation: str = "cos"

    def tile(self, kernel: str, n: int) -> Tile:
        """The tile that covers n points with less work."""
        choices = self.tiles[f"{kernel}/large"], self.tiles[f"{kernel}/small"]
        return min(choices, key=lambda tile: work(tile, n))

    def highest_stack(self, tasks: int, bases: int, most: int) -> int:
        """Up to ``most`` tasks may share their tiles, as long as that leaves the card full."""
        return max(min(most, tasks, tasks * ceil_div(bases, SHORTEST_SUM) // self.processors), 1)

    def stack(self, kernel: str, tasks: int, n: int, bases: int, most: int) -> int:
        """How many tasks' points to lay end to end, for the least padding."""
        return min(
            range(1, self.highest_stack(tasks, bases, most) + 1),
            key=lambda k: ceil_div(tasks, k) * work(self.tile(kernel, k * n), k * n),
        )

    def split(
        self, tile: Tile, programs: int, terms: int, step: int, result_bytes: int
    ) -> tuple[int, int]:
        """Into how many parts a sum is cut, and how many steps of ``step`` terms each takes.

        A sum is cut to keep each running sum short, and further if that fills whole waves of
        programs. Every part stores a result of its own, which limits their number; with no result
        to store, each step is a part.
        """
        total, slots = ceil_div(terms, step), tile.waves * self.processors
        if not result_bytes:
            return total, 1
        most = max(min(self.scratch // result_bytes, terms // SHORTEST_SUM), 1)
        least = min(ceil_div(terms, LONGEST_SUM), most)
        fewest = ceil_div(programs * least, slots)
        counts = [least, *(waves * slots // programs for waves in range(fewest, fewest + 3))]

        def cost(steps: int) -> int:  # a program's start and its result count as a short sum
            waves = ceil_div(programs * ceil_div(total, steps), slots)
            return waves * (steps * step + SHORTEST_SUM)

        steps = min((ceil_div(total, min(count, most)) for count in counts), key=cost)
        return ceil_div(total, steps), steps

    def for_width(self, d: int) -> "Plan":
        """The plan for phases of d terms.

        A split product errs by three roundings. That would show among a few terms, which ordinary
        multiply-adds take as quickly.
        """
        return self if d > FEW_TERMS else self._replace(tiles=PLAIN, precision="ieee")

    def at_full_precision(self) -> "Plan":
        """The plan for a product that "fast" leaves as it is."""
        return self._replace(precision="full") if self.precision == "fast" else self

    def for_activation(self, activation: str) -> "Plan":
        """The largest tiles have just enough registers for cosines, so the others halve them."""
        if activation == "cos":
            return self
        tiles = dict(self.tiles)
        for name in "features/large", "gram/large", "backward/large":
            if tiles[name].rows * tiles[name].columns >= CROWDED:
                tiles[name] = tiles[name]._replace(columns=tiles[name].columns // 2)
        plan = self._replace(tiles=tiles, activation=activation)
        # A rounded phase may cross a ReLU's kink, which changes that feature's whole gradient.
        return plan.at_full_precision() if activation == "relu" else plan

    def options(self, tile: Tile) -> dict[str, Any]:
        """The compile-time arguments of a kernel that multiplies."""
        return {**tile.options(), "PRECISION": self.precision}

    def feature_options(self, tile: Tile) -> dict[str, Any]:
        """And of one that makes features too."""
        return self.options(tile) | activation_options(self.activation)


def activation_options(activation: str) -> dict[str, Any]:
    return {"ACTIVATION": activation, "PER_BASIS": features_per_basis(activation)}


def work(tile: Tile, n: int) -> int:
    return ceil_div(n, tile.rows) * (tile.rows + 16)  # loading the bases counts as 16 rows


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)  # triton.cdiv costs microseconds on the host

"""A column that gives no features."""

from dataclasses import dataclass

from fastvrf.tables.cells import Cells
from fastvrf.tables.columns.column import Column

EMPTY = "is empty"
NAMES_ROWS = "names the rows"


@dataclass(frozen=True)
class Unused(Column):
    """A column that is empty, names the rows, or was left out. An empty one may be filled later."""

    kind = "ignore"

    reason: str = "ignored"

    @classmethod
    def detect(cls, cells: Cells) -> Column | None:
        return None if len(cells.filled) else cls(cells.name, EMPTY)

    @classmethod
    def declared(cls, cells: Cells) -> Column:
        return cls(cells.name)

    def describe(self) -> str:
        return self.reason

"""What every kind of column does."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from fastvrf.tables.cells import Cells
from fastvrf.tables.findings import Findings
from fastvrf.tables.spelling import Spelling

Embed = Callable[[Sequence[str]], np.ndarray]
Parts = dict[str, np.ndarray]  # a column's features, each [rows, k]; a part gets one lengthscale
GAPS = "gaps"  # the part that says which cells are missing; all such parts share a lengthscale


class Encoding(NamedTuple):
    """What a column's features depend on, beside its own cells."""

    standardized: bool  # whether each column is to have a variance of about 1
    embed: Embed
    text_length: float  # of a text's embedding, if they are


@dataclass(frozen=True)
class Column:
    """One column of a table: how its cells are read, and how they become features.

    ``detect`` makes one from a column's cells, and ``parse`` turns cells into values, which are
    floats or strings. The other methods take those. The fields are JSON values, and a fitted model
    stores them, so to change one is to change its format. The defaults here suit words.
    """

    kind: ClassVar[str]  # as users name it
    stored_as: ClassVar[str] = ""  # what stored models name it, if it shares its kind
    blank: ClassVar[Any] = ""  # the value of a missing cell

    name: str

    @classmethod
    def detect(cls, cells: Cells) -> "Column | None":
        """A column for these cells if they are of this kind, and else None."""
        raise NotImplementedError

    @classmethod
    def declared(cls, cells: Cells) -> "Column":
        """A column for cells that their user has said to be of this kind."""
        return cls.detect(cells) or cls(cells.name)

    def names_rows(self, cells: Cells) -> bool:
        """Whether these cells tell the rows apart, and say nothing else of them."""
        return False

    def as_kept(self) -> "Column":
        """The column for a user who has said that every value is to count as it is."""
        return self

    def after_gaps(self, rows: int) -> "Column":
        """The new column for one that was empty in so many earlier examples."""
        return self

    def settle(self, cells: Cells, spelling: Spelling) -> None:
        """Learn from these cells how the table is spelled. All columns do so before any parses."""

    def parse(self, cells: Cells, spelling: Spelling) -> np.ndarray:
        """The cells' values. Those that cannot be read go to ``spelling.findings``."""
        return cells.texts

    def fit(
        self, values: pd.Series, weights: np.ndarray, findings: Findings
    ) -> tuple["Column", np.ndarray]:
        """Learn from examples, first or further ones, and return the new column and their values.

        Earlier examples keep their features. A part may grow at its end, and new parts may come,
        in which earlier examples have zeros.
        """
        return self, values.to_numpy()

    def check(self, values: pd.Series, findings: Findings) -> np.ndarray:
        """Warn of queries that are unlike the examples, and return the values to predict from."""
        return values.to_numpy()

    def transform(self, values: np.ndarray, encoding: Encoding) -> Parts:
        """The features of these values."""
        raise NotImplementedError

    @property
    def is_plain_number(self) -> bool:
        """Whether its one feature can be the cell as it is."""
        return False

    def describe(self) -> str:
        """What the column was taken for, in words for the user."""
        return self.kind

    def extent(self) -> str:
        """The examples' range or values, in words for the user."""
        return ""

    def show(self, value: Any) -> str:
        """Write one value for the user."""
        return str(value)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.stored_as or self.kind, **asdict(self)}

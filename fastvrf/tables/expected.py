"""The columns that a fitted model takes, and how they are found in a later table."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import cells_of, match_key
from fastvrf.tables.columns import Category, Number
from fastvrf.tables.messages import Note, quoted_list
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.read.table import Table
from fastvrf.tables.row_names import ROW_NAME_HEADERS
from fastvrf.tables.schema import Layout, Schema
from fastvrf.tables.spelling import NUMBER_LIKE


class Expected(NamedTuple):
    """What a model takes from a table or an array."""

    width: int | None  # None if it was fitted on images
    schema: Schema | None
    layout: Layout  # of the table that ``fit`` read

    @property
    def names(self) -> list[str]:
        """The names of the columns that the model takes. Those of an array are their places."""
        if self.schema:
            return list(self.schema.kinds)
        return [str(place) for place in range(self.width or 0)]

    @property
    def numeric(self) -> list[str]:
        """The names of those that hold plain numbers."""
        if self.schema:
            return [column.name for column in self.schema.used if isinstance(column, Number)]
        return self.names

    def open(
        self,
        path: Path,
        reading: TableOptions,
        note: Note,
        label: str | None = None,
        known: Sequence[str] = (),
    ) -> tuple[Table, dict[str, int]]:
        """Open a table, and find the place in it of each column that the model takes."""
        width = self.require_width(path)
        named = bool(self.schema and self.schema.named)
        wanted = (self.names if named else []) + ([label] if label else [])
        texts = self.schema is not None and self.schema.only_text and ".txt" in path.suffixes
        reading = reading._replace(
            by_lines=texts and not label and not reading.header,
            usual_decimal=self.layout.get("decimal"),
            usual_day_first=self.layout.get("day_first"),
        )
        table = Table(path, wanted, 0 if named else width + bool(label), reading, note)
        used = self.schema.used if self.schema else []
        table.categories = {*known}.union(*(c.values for c in used if isinstance(c, Category)))
        if not table.header_row:
            table.names = self._header(table, label)
            note(f"The columns of {path} are taken for {quoted_list(table.names, 12)}.")
        elif not named:
            note(f"The model knows no column names, so it takes those of {path} in order.")
            return table, self._in_order(table, width, label)
        return table, dict(zip(self.names, table.find(self.names), strict=True))

    def read_queries(self, frame: pd.DataFrame, table: Table) -> pd.DataFrame | np.ndarray:
        """Turn the cells of the model's columns into its inputs: values, or an array's rows."""
        if self.schema:
            return self.schema.read_queries(cells_of(frame), table.spelling)
        rows = table.spelling.numbers(frame, whole=True)
        table.findings.refuse_faults()
        return rows

    def require_width(self, path: Path) -> int:
        if self.width is None:
            raise InputError(f"{path} is not an image, and the model was fitted on images")
        return self.width

    def _header(self, table: Table, label: str | None) -> list[str]:
        """Infer the column names of a table that has no header, from its number of columns."""
        header = self.layout.get("header", [])
        names = self.names
        own = self.layout.get("label")
        unlabeled = [name for name in header if name != own]
        choices = [header, unlabeled, names, [*names, label or own or "label"]]
        for width in (table.span - 1, len(table.names)):  # last cells may be missing, or spare
            for choice in choices:
                if len(choice) == width and (label is None or label in choice):
                    return choice
        raise InputError(
            f"{table.path} has {len(table.names)} columns, but the model takes {len(names)}"
        )

    def _in_order(self, table: Table, width: int, label: str | None) -> dict[str, int]:
        """Take a table's columns in their order, but for the labels and any spare row names."""
        labels = ("label", "labels", match_key(label or "label"))
        places = [p for p, name in enumerate(table.names) if match_key(name) not in labels]
        if len(places) > width:
            places = [p for p in places if match_key(table.names[p]) not in ROW_NAME_HEADERS]
        if len(places) != width:
            raise InputError(
                f"{table.path} has {len(places)} features, but the model takes {width}"
            )
        names = [table.names[place] for place in places]
        if any(map(NUMBER_LIKE.fullmatch, names)) and names != [*map(str, range(width))]:
            raise InputError(f"{table.path} has no header; add --no-header, or a row of names")
        return {name: places[int(name)] for name in self.names}

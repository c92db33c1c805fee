"""The columns that a fitted model takes, and how they are found in a later table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import NUMBER_LIKE, match_key
from fastvrf.tables.columns import Columns
from fastvrf.tables.messages import Note, quoted_list
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.read.table import Table


class Expected(NamedTuple):
    """What a model takes from a table or an array."""

    width: int | None  # None if it was fitted on images
    columns: Columns | None
    layout: Mapping[str, Any]  # of the table that ``fit`` read

    @property
    def kinds(self) -> dict[str, str]:
        if self.columns:
            return self.columns.kinds
        return {str(place): "number" for place in range(self.width or 0)}

    def open(
        self,
        path: Path,
        reading: TableOptions,
        note: Note,
        label: str | None = None,
        known: Sequence[str] = (),
    ) -> tuple[Table, dict[str, int]]:
        """The table, and the place in it of each column that the model takes."""
        width, names = self.require_width(path), [*self.kinds]
        named = bool(self.columns and self.columns.named)
        wanted = (names if named else []) + ([label] if label else [])
        texts = self.columns is not None and self.columns.only_text and ".txt" in path.suffixes
        reading = reading._replace(
            by_lines=texts and not label and not reading.header,
            usual_decimal=self.layout.get("decimal"),
            usual_day_first=self.layout.get("day_first"),
        )
        table = Table(path, wanted, 0 if named else width + bool(label), reading)
        used = self.columns.used if self.columns else []
        table.categories = {*known}.union(*(column.values for column in used))
        if not table.header_row:
            table.names = self._header(table, label)
            note(f"The columns of {path} are taken for {quoted_list(table.names, 12)}.")
        elif not named:
            note(f"The model knows no column names, so it takes those of {path} in order.")
            return table, self._in_order(table, width, label)
        return table, dict(zip(names, table.find(names), strict=True))

    def inputs(
        self, frame: pd.DataFrame, table: Table, note: Note, told: set[str]
    ) -> pd.DataFrame | np.ndarray:
        """Check typed cells, and return the model's inputs. Warn of columns not yet in ``told``."""
        if self.columns is None:
            table.spelling.numbers(frame, whole=True)
        table.spelling.refuse_faults()
        for name, surprise in self.columns.surprises(frame) if self.columns else ():
            if name not in told:
                told.add(name)
                note(f"warning: in {table.path}, {surprise}")
        return frame if self.columns else frame.to_numpy()

    def require_width(self, path: Path) -> int:
        if self.width is None:
            raise InputError(f"{path} is not an image, and the model was fitted on images")
        return self.width

    def _header(self, table: Table, label: str | None) -> list[str]:
        """Infer the column names of a table that has no header, from its number of columns."""
        header = self.layout.get("header", [])
        names = list(self.kinds)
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
        labels = ("label", "labels", match_key(label or "label"))
        unused = table.row_names() + [
            p for p, name in enumerate(table.names) if match_key(name) in labels
        ]
        places = [place for place in range(len(table.names)) if place not in unused]
        names, kinds = [table.names[place] for place in places], self.kinds
        if len(places) != width:
            raise InputError(
                f"{table.path} has {len(places)} features, but the model takes {width}"
            )
        if any(map(NUMBER_LIKE.fullmatch, names)) and names != [*map(str, range(width))]:
            raise InputError(f"{table.path} has no header; add --no-header, or a row of names")
        return {str(index): place for index, place in enumerate(places) if str(index) in kinds}

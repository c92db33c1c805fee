"""The names of a table's rows, by which predictions and suspects are listed."""

from collections.abc import Sequence

import pandas as pd

from fastvrf.tables.cells import cell_texts, match_key
from fastvrf.tables.read.table import Table


def naming_column(table: Table, name: str | None, taken: Sequence[int]) -> int | None:
    """The column with that name if there is one, else the first that is known to name rows."""
    own = [
        place
        for place, other in enumerate(table.names)
        if name and match_key(other) == match_key(name)
    ]
    usual = sorted(table.row_names(), key=lambda place: not table.names[place])
    return next((place for place in own + usual if place not in taken), None)


def name_rows(table: Table, column: pd.Series | None, rows: pd.Index) -> list[str]:
    """Each row's cell in the column, or where that is empty ``FILE:ROW``."""
    own = [""] * len(rows) if column is None else cell_texts(column)
    return [name or f"{table.path}:{row}" for name, row in zip(own, rows, strict=True)]

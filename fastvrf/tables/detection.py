"""What each column of a table holds."""

from collections.abc import Container, Mapping, Sequence

import pandas as pd

from fastvrf._image_names import is_image
from fastvrf.errors import SPEAKS_IN_FLAGS
from fastvrf.tables.cells import Cells
from fastvrf.tables.choices import are_choices, may_be_choices
from fastvrf.tables.columns import KINDS, Category, Column, Number, Text, Unused
from fastvrf.tables.columns.unused import NAMES_ROWS
from fastvrf.tables.findings import Findings
from fastvrf.tables.messages import quoted_list, truncated
from fastvrf.tables.row_names import ENOUGH, has_usual_name

KEEP = "keep"  # a user's word for a column whose kind is to be detected, and all its values used


def detect_columns(table: Mapping[str, Cells], given: Mapping[str, str]) -> list[Column]:
    """Make each column, not yet fitted. Those that are empty or that name the rows are unused.

    Args:
        table: each column's cells.
        given: for some columns a key of ``KINDS``, or ``KEEP``.
    """
    columns = {name: _detect(cells, given.get(name)) for name, cells in table.items()}
    guessed = [name for name in columns if name not in given and _is_free(table[name])]
    naming = [name for name in guessed if columns[name].names_rows(table[name])]
    used = [name for name, column in columns.items() if not isinstance(column, Unused)]
    if len(naming) == len(used):  # then they are all that there is to learn from
        naming = [name for name in naming if _surely_names_rows(table[name])]
    columns |= {name: Unused(name, NAMES_ROWS) for name in naming}
    features = [name for name in used if name not in naming]
    if len(features) == 1 and features[0] in guessed:
        [name] = features
        columns[name] = _as_only_feature(columns[name], table[name])
    return list(columns.values())


def detect_column(cells: Cells) -> Column:
    """Make a column of the first kind that these cells are of."""
    if not _is_free(cells):
        return Unused.detect(cells) or Category(cells.name)
    return next(filter(None, (kind.detect(cells) for kind in KINDS.values())))


def warn_of_choices(
    columns: Sequence[Column], table: Mapping[str, Cells], given: Container[str], findings: Findings
) -> None:
    """Warn of the columns that were taken for decimals, but may as well be pairs of choices."""
    guessed = [c.name for c in columns if isinstance(c, Number) and c.name not in given]
    option = "--category COLUMN" if SPEAKS_IN_FLAGS.get() else "the kind 'category' in column_kinds"
    for name in guessed:
        cells = table[name]
        if not cells.is_real and len(cells.filled) >= ENOUGH and may_be_choices(cells.distinct):
            shown = quoted_list([text for text in cells.distinct if "," in text], 3)
            problem = (
                f"is taken for decimals with a comma, but may hold lists of choices ({shown}); "
                f"if it does, give {option}{findings.how_to_keep}"
            )
            findings.warn(problem, f"the column {truncated(name)!r} of {findings.source} ", name)


def _detect(cells: Cells, given: str | None) -> Column:
    if given is None:
        return detect_column(cells)
    return detect_column(cells).as_kept() if given == KEEP else KINDS[given].declared(cells)


def _is_free(cells: Cells) -> bool:
    """Whether the column's dtype leaves its kind open, as a categorical one does not."""
    return not isinstance(cells.series.dtype, pd.CategoricalDtype)


def _surely_names_rows(cells: Cells) -> bool:
    """Whether cells are paths of images, or serial numbers by both their values and their name."""
    is_serial = cells.whole_numbers is not None and has_usual_name(cells.name)
    return is_serial or cells.share(is_image) > 0.5


def _as_only_feature(column: Column, cells: Cells) -> Column:
    """A table's only feature, in which words that mostly differ are taken for text."""
    is_varied = 2 * len(cells.distinct) > len(cells.filled) >= ENOUGH
    is_words = isinstance(column, Category) and cells.whole_numbers is None
    is_text = is_words and is_varied and not are_choices(cells.distinct)
    return Text(column.name) if is_text else column

"""The kinds of column. Each is a subclass of ``Column`` in a file of its own, listed here."""

from fastvrf.tables.columns.category import Category
from fastvrf.tables.columns.column import Column
from fastvrf.tables.columns.date import Date
from fastvrf.tables.columns.duration import Duration
from fastvrf.tables.columns.number import Number
from fastvrf.tables.columns.text import Text
from fastvrf.tables.columns.time_of_day import TimeOfDay
from fastvrf.tables.columns.unused import Unused

# A column is of the first kind that detects it, and Category detects any.
KINDS: dict[str, type[Column]] = {
    kind.kind: kind for kind in (Unused, TimeOfDay, Duration, Date, Number, Text, Category)
}

"""A column of durations."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastvrf.tables.cells import Cells, map_distinct
from fastvrf.tables.columns.column import Column
from fastvrf.tables.columns.quantity import Quantity
from fastvrf.tables.spelling import Spelling
from fastvrf.tables.times import CLOCK, SPAN, parse_time


@dataclass(frozen=True)
class Duration(Quantity):
    """Spans of time, in days.

    Attributes:
        starts_with_minutes: whether "45:10" is minutes and seconds, as it is beside "1:02:30".
    """

    kind = "duration"

    starts_with_minutes: bool = False

    @classmethod
    def detect(cls, cells: Cells) -> Column | None:
        if cells.series.dtype.kind == "m":
            return cls(cells.name)
        if cells.is_real or cells.share(CLOCK.fullmatch) + cells.share(SPAN.fullmatch) <= 0.5:
            return None
        clocks = [clock for clock in map(CLOCK.fullmatch, cells.sample) if clock]
        short = [int(clock["first"]) for clock in clocks if not clock["third"]]
        long = [int(clock["first"]) for clock in clocks if clock["third"]]
        are_minutes = short and long and 4 * np.median(long) < np.median(short)
        return cls(cells.name, starts_with_minutes=bool(are_minutes))

    def parse(self, cells: Cells, spelling: Spelling) -> np.ndarray:
        if cells.series.dtype.kind == "m":
            return (cells.series / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
        is_minutes = self.starts_with_minutes
        days = map_distinct(lambda text: parse_time(text, is_minutes), cells.texts, float)
        return self._readable(days, cells, "a duration such as 1:30:00", spelling.findings)

    def _show_known(self, value: float) -> str:
        return show_duration(value)


def show_duration(days: float) -> str:
    """Write a span as hours, minutes and seconds."""
    minutes, seconds = divmod(round(abs(days) * 86_400), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{'-' if days < 0 else ''}{hours}:{minutes:02}:{seconds:02}"

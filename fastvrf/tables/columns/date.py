"""A column of dates, with or without their times."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastvrf.tables.cells import Cells
from fastvrf.tables.columns.column import Column
from fastvrf.tables.columns.cyclic import PERIODS, Cyclic
from fastvrf.tables.columns.time_of_day import TimeOfDay
from fastvrf.tables.dates import (
    NO_DAY,
    are_seasons,
    guess_last_year,
    match_date,
    parse_dates,
    settle_order,
)
from fastvrf.tables.spelling import Spelling

COVERED = 0.85  # the share of a cycle that the examples must span, as Monday to Sunday does


@dataclass(frozen=True)
class Date(Cyclic):
    """The local time, as it is written. A bare time among dates has only its time of day.

    Attributes:
        last_year: the latest year that two digits can stand for.
    """

    kind = "date"

    last_year: int = 2049

    @classmethod
    def detect(cls, cells: Cells) -> Column | None:
        if cells.series.dtype.kind == "M":
            return cls(cells.name)
        if cells.is_real:  # as 20240131
            is_likely = 19e6 < cells.filled.min(initial=np.inf) < 21e6
            return cls(cells.name) if is_likely and cells.share(match_date) > 0.9 else None
        if cells.share(match_date) > 0.5 and not are_seasons(cells):
            return cls(cells.name, last_year=guess_last_year(cells))
        return None

    @classmethod
    def declared(cls, cells: Cells) -> Column:
        return TimeOfDay.detect(cells) or super().declared(cells)

    def settle(self, cells: Cells, spelling: Spelling) -> None:
        settle_order(cells, spelling)

    def parse(self, cells: Cells, spelling: Spelling) -> np.ndarray:
        days = parse_dates(cells, spelling, self.last_year)
        return self._readable(days, cells, "a date such as 2024-12-31", spelling.findings)

    def _amounts(self, values: np.ndarray) -> np.ndarray:
        return np.where(values < NO_DAY + 1, np.nan, values)

    def _covers(self, days: np.ndarray, cycle: str) -> bool:
        return bool(np.ptp(days) >= COVERED * PERIODS[cycle])

    def _fit_known(self, amounts: np.ndarray, weights: np.ndarray) -> Self:
        column = super()._fit_known(amounts, weights)
        if not column.limits:
            return column
        middle_year = 1970 + np.mean(column.limits) / PERIODS["time of year"]
        return replace(column, last_year=int(middle_year) + 50)

    def _describe_values(self) -> str:
        return f"date, with its {', '.join(self.cycles)}" if self.cycles else "date"

    def _show_known(self, value: float) -> str:
        date, time = str(np.datetime64(round(value * 86_400), "s")).split("T")
        if value < NO_DAY + 1:
            return time
        return date if time == "00:00:00" else f"{date} {time}"

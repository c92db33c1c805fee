"""A column of times of day."""

from dataclasses import dataclass

import numpy as np

from fastvrf.tables.cells import Cells, map_distinct
from fastvrf.tables.columns.column import Column
from fastvrf.tables.columns.cyclic import DAILY, Cyclic
from fastvrf.tables.columns.duration import show_duration
from fastvrf.tables.spelling import Spelling
from fastvrf.tables.times import CLOCK, DOTTED_CLOCK, parse_time


@dataclass(frozen=True)
class TimeOfDay(Cyclic):
    """Times up to 24:00. They keep their place on a line, so it does no harm if they are spans."""

    kind = "time"

    @classmethod
    def detect(cls, cells: Cells) -> Column | None:
        if cells.is_real:
            return None
        clocks = [text for text in cells.sample if CLOCK.fullmatch(text)]
        if cells.share(CLOCK.fullmatch) > 0.5 and max(map(parse_time, clocks)) <= 1:
            return cls(cells.name)
        if cells.share(DOTTED_CLOCK.fullmatch) > 0.9 and cells.share(_is_no_date) > 0.1:
            return cls(cells.name)
        return None

    def parse(self, cells: Cells, spelling: Spelling) -> np.ndarray:
        days = map_distinct(parse_time, cells.texts, float)
        return self._readable(days, cells, "a time such as 19:30", spelling.findings)

    def _covers(self, days: np.ndarray, cycle: str) -> bool:
        return cycle == DAILY

    def _describe_values(self) -> str:
        return "time of day"

    def _show_known(self, value: float) -> str:
        return show_duration(value)


def _is_no_date(text: str) -> bool:
    """Whether a text such as 08.00.00 cannot be a day, a month and a year."""
    match = DOTTED_CLOCK.fullmatch(text)
    if match is None:
        return False
    least, most = sorted([int(match[1]), int(match[2])])
    return not (1 <= least <= 12 and most <= 31)

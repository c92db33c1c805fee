"""A column of dates as 0.2.0 read it."""

import datetime
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fastvrf.tables.cells import Cells, map_distinct
from fastvrf.tables.columns import Column, Date
from fastvrf.tables.dates import DATE, NO_DAY
from fastvrf.tables.spelling import Spelling
from fastvrf.tables.times import CLOCK


@dataclass(frozen=True)
class UtcDate(Date):
    """Times are in UTC, a bare one is in 1970, and a short year is the nearest to today."""

    stored_as = "date in UTC"

    def parse(self, cells: Cells, spelling: Spelling) -> np.ndarray:
        if cells.series.dtype.kind == "M":
            return super().parse(Cells(pd.to_datetime(cells.series, utc=True)), spelling)
        today = replace(self, last_year=datetime.date.today().year + 49)
        days = Date.parse(today, cells, spelling)
        days = np.where(days < NO_DAY + 1, days - NO_DAY, days)
        return days - map_distinct(_zone_offset, cells.texts, float)


def _zone_offset(text: str) -> float:
    """The days by which a cell's clock is ahead of UTC."""
    match = DATE.fullmatch(text) or CLOCK.fullmatch(text)
    zone = match["zone"] if match else None
    if not zone or zone[0] not in "+-":
        return 0.0
    hours, minutes = divmod(int(zone[1:].replace(":", "")), 100)
    if len(zone) <= 3:  # it has no minutes
        hours, minutes = minutes, 0
    return (hours + minutes / 60) / (24 if zone[0] == "+" else -24)


RELEASED_KINDS: dict[str, type[Column]] = {UtcDate.stored_as: UtcDate}

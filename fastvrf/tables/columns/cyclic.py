"""The base of dates and times of day: a place on a line, and in the cycles of the calendar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastvrf.tables.columns.column import GAPS, Encoding, Parts
from fastvrf.tables.columns.quantity import Quantity

DAILY = "time of day"
PERIODS = {DAILY: 1.0, "day of the week": 7.0, "time of year": 365.2425}  # in days
LEAST_VARIANCE = 0.1  # of a cycle's cosine and sine together, of 1 at most


@dataclass(frozen=True)
class Cyclic(Quantity):
    """Its values are days. Each cycle adds the cosine and the sine of their phase in it.

    Attributes:
        cycles: the keys of ``PERIODS`` that the first examples cover, and vary within.
    """

    cycles: Sequence[str] = ()

    def transform(self, values: np.ndarray, encoding: Encoding) -> Parts:
        parts = super().transform(values, encoding._replace(standardized=True))
        for cycle in self.cycles:
            days = values if cycle == DAILY else self._amounts(values)
            parts[cycle] = np.nan_to_num(_phases(days, cycle))
        divisor = math.sqrt(1 + len(self.cycles))
        return {name: part if name == GAPS else part / divisor for name, part in parts.items()}

    def _covers(self, days: np.ndarray, cycle: str) -> bool:
        """Whether these examples show enough of a cycle to learn it."""
        raise NotImplementedError

    def _fit_known(self, amounts: np.ndarray, weights: np.ndarray) -> Self:
        column = super()._fit_known(amounts, weights)
        if self.mean is not None:
            return column
        cycles = [
            cycle
            for cycle in PERIODS
            if self._covers(amounts, cycle)
            and _phases(amounts, cycle).var(0).sum() > LEAST_VARIANCE
        ]
        return replace(column, cycles=cycles)


def _phases(days: np.ndarray, cycle: str) -> np.ndarray:
    """The cosine and the sine of each day's phase in a cycle, ``[rows, 2]``."""
    angles = days / PERIODS[cycle] % 1 * math.tau
    return np.column_stack([np.cos(angles), np.sin(angles)])

"""The base of the kinds whose values lie on a line: numbers, dates and times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from fastvrf.errors import InputError
from fastvrf.tables import ranges
from fastvrf.tables.cells import Cells
from fastvrf.tables.columns.column import GAPS, Column, Encoding, Parts
from fastvrf.tables.columns.unused import EMPTY, Unused
from fastvrf.tables.findings import Findings
from fastvrf.tables.messages import plain_number
from fastvrf.tables.rounding import are_float32_zeros, varies

GAP_FEATURE = math.sqrt(2)  # so a gap is as far from a value as one category is from another
_MARKER = "a marker for a gap, it seems, and so taken as missing"
_TYPO = "far from all other examples, and so taken as missing"
_FAR = "far outside the examples' range"


@dataclass(frozen=True)
class Quantity(Column):
    """A missing value gets the mean, and one more feature says that it is missing.

    Attributes:
        mean: of the first examples; None until it is fitted.
        factor: gives them a variance of 1; 0 while they are constant.
        limits: the examples' least and largest values, if those are known.
        markers: the values that stood for a gap among them.
        missing: how many of them were.
        flags_gaps: whether it gets the feature for gaps, once an example has one.
        screened: whether markers and typos count as missing.
    """

    blank = math.nan

    mean: float | None = None
    factor: float = 0.0
    limits: Sequence[float] = ()
    markers: Sequence[float] = ()
    missing: int = 0
    flags_gaps: bool = True
    screened: bool = True

    def as_kept(self) -> Self:
        return replace(self, screened=False)

    def after_gaps(self, rows: int) -> Self:
        return replace(self, missing=rows)

    def fit(
        self, values: pd.Series, weights: np.ndarray, findings: Findings
    ) -> tuple[Column, np.ndarray]:
        amounts = self._amounts(values.to_numpy())
        markers: list[float] = []
        is_stray = np.zeros(len(amounts), bool)
        if self.screened:
            markers, is_stray = self._find_strays(values, findings)
        is_known = ~np.isnan(amounts) & ~is_stray
        column = replace(self, markers=markers, missing=self.missing + int((~is_known).sum()))
        if is_known.any():
            column = column._fit_known(amounts[is_known], weights[is_known])
        elif self.mean is None and self.flags_gaps:
            return Unused(self.name, EMPTY), amounts
        return column, np.where(is_stray, np.nan, values)

    def check(self, values: pd.Series, findings: Findings) -> np.ndarray:
        amounts = self._amounts(values.to_numpy())
        if not self.missing:
            problem = "the examples had no gap there, so it gets their mean"
            findings.warn_of_cells(values, np.isnan(values.to_numpy()), problem, self.show)
        is_marker = np.isin(amounts, self._markers_among(amounts))
        findings.warn_of_cells(values, is_marker, _MARKER, self.show)
        self._warn_if_far(values, ~is_marker, findings)
        return np.where(is_marker, np.nan, values)

    def transform(self, values: np.ndarray, encoding: Encoding) -> Parts:
        amounts = self._amounts(values)[:, None]
        gaps = np.isnan(amounts)
        if self.mean is not None:
            amounts = np.where(gaps, self.mean, amounts)
        elif gaps.any():
            raise InputError(
                f"the column {self.name!r} has a missing cell, and this model has no mean to fill "
                "it with; fill it, or fit the model again"
            )
        if encoding.standardized:
            amounts = (amounts - self.mean) * self.factor
        parts = {"value": amounts}
        if self.has_gap_feature:
            parts[GAPS] = gaps * GAP_FEATURE
        return parts

    @property
    def has_gap_feature(self) -> bool:
        return self.flags_gaps and self.missing > 0

    def describe(self) -> str:
        if not self.missing:
            return self._describe_values()
        treatment = "which is a feature too" if self.flags_gaps else "filled with the mean"
        return f"{self._describe_values()}; {self.missing:,} missing, {treatment}"

    def extent(self) -> str:
        return " to ".join(dict.fromkeys(map(self.show, self.limits)))

    def show(self, value: Any) -> str:
        return "" if math.isnan(value) else self._show_known(value)

    def _show_known(self, value: float) -> str:
        return plain_number(value, 7)

    def _describe_values(self) -> str:
        return self.kind

    def _amounts(self, values: np.ndarray) -> np.ndarray:
        """The values' places on the line; NaN for those that have none."""
        return values

    def _readable(
        self, values: np.ndarray, cells: Cells, expected: str, findings: Findings
    ) -> np.ndarray:
        """Report the cells that gave infinite values, and make those missing."""
        unread = np.isinf(values)
        findings.report_unreadable(cells.series, unread, expected)
        return np.where(unread, np.nan, values)

    def _markers_among(self, amounts: np.ndarray) -> list[float]:
        """The examples' markers, and any usual ones among later values."""
        if not (self.screened and self.limits):
            return []
        return [*self.markers, *ranges.new_markers(amounts, *self.limits)]

    def _find_strays(self, values: pd.Series, findings: Findings) -> tuple[list[float], np.ndarray]:
        """Warn of the examples' markers and typos. Return the markers, and a mask of both."""
        amounts = self._amounts(values.to_numpy())
        with_earlier = np.append(amounts, self.limits)
        markers = sorted({*self._markers_among(amounts), *ranges.find_markers(with_earlier)})
        is_marker = np.isin(with_earlier, markers)
        is_typo = ranges.are_typos(np.where(is_marker, np.nan, with_earlier))[: len(amounts)]
        is_marker = is_marker[: len(amounts)]
        if self.limits:  # a batch may be narrower than the earlier examples were
            is_typo &= ranges.are_far(amounts, *self.limits)
        findings.warn_of_cells(values, is_marker, _MARKER + findings.how_to_keep, self.show)
        findings.warn_of_cells(values, is_typo, _TYPO + findings.how_to_keep, self.show)
        self._warn_if_far(values, ~is_marker & ~is_typo, findings)
        return markers, is_marker | is_typo

    def _warn_if_far(self, values: pd.Series, among: np.ndarray, findings: Findings) -> None:
        if self.limits:
            is_far = among & ranges.are_far(self._amounts(values.to_numpy()), *self.limits)
            if is_far.any():
                findings.warn_of_cells(values, is_far, f"{_FAR}, {self.extent()}", self.show)

    def _fit_known(self, amounts: np.ndarray, weights: np.ndarray) -> Self:
        """Learn from the values that are not missing. Only a constant column changes its scale."""
        is_first = self.mean is None
        mean = float(np.average(amounts, weights=weights)) if self.mean is None else self.mean
        factor = self.factor
        if not factor and _vary(amounts if is_first else np.append(amounts, mean)):
            factor = float(np.average(np.square(amounts - mean), weights=weights) ** -0.5)
        limits = self.limits
        if is_first or limits:
            every = np.append(amounts, limits)
            limits = [float(every.min()), float(every.max())]
        return replace(self, mean=mean, factor=factor, limits=limits)


def _vary(amounts: np.ndarray) -> bool:
    """Whether values differ by more than rounding."""
    if np.ptp(amounts) > 1e-6 * max(np.abs(amounts).max(), 1):  # as is usual, and quickly seen
        return True
    column = torch.from_numpy(amounts[:, None])
    return bool(varies(column) & ~are_float32_zeros(column))

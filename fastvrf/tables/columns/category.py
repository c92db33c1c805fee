"""A column of categories."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fastvrf.errors import SPEAKS_IN_FLAGS
from fastvrf.tables.cells import Cells, is_missing, loose_key, map_distinct
from fastvrf.tables.columns.column import Column, Encoding, Parts
from fastvrf.tables.findings import Findings
from fastvrf.tables.messages import quoted_list, truncated, with_count
from fastvrf.tables.row_names import are_mostly_different, are_names
from fastvrf.tables.spelling import Spelling

MOST_FEATURES = 256  # of a column
_PADDED = re.compile(r"0\d{2,}")
_CODE_NAME = re.compile(r"(?i:zip|postal|postcode|(^|[\W_])(id|code)$)|[a-z](Id|ID|Code)$")


@dataclass(frozen=True)
class Category(Column):
    """Each category is a unit vector, and an unseen one is zero, equally far from them all.

    The first ``MOST_FEATURES`` are one-hot. Any others get fixed random signs over the same
    features, which are nearly orthogonal to those and to each other.

    Attributes:
        values: the categories, the commonest of the first examples first.
    """

    kind = "category"

    values: Sequence[str] = ()

    @classmethod
    def detect(cls, cells: Cells) -> Column:
        return cls(cells.name)

    def names_rows(self, cells: Cells) -> bool:
        return are_names(cells)

    def after_gaps(self, rows: int) -> Column:
        return replace(self, values=[""])

    def parse(self, cells: Cells, spelling: Spelling) -> np.ndarray:
        if not spelling.merge_case:
            return cells.texts
        commonest_last = reversed(Counter(cells.texts).most_common())
        usual = {_loose(text): text for text, _ in commonest_last}
        return map_distinct(lambda text: usual[_loose(text)], cells.texts, object)

    def fit(
        self, values: pd.Series, weights: np.ndarray, findings: Findings
    ) -> tuple[Column, np.ndarray]:
        texts = values.to_numpy(object)
        is_new = self._numbers(texts) < 0
        totals = pd.Series(weights[is_new]).groupby(texts[is_new]).sum()
        new = totals.sort_values(ascending=False, kind="stable").index.tolist()
        self._warn_of_spellings(new, findings)
        return replace(self, values=[*self.values, *new]), texts

    def check(self, values: pd.Series, findings: Findings) -> np.ndarray:
        texts = values.to_numpy(object)
        findings.warn_of_cells(values, self._numbers(texts) < 0, "unlike every known category")
        return texts

    def transform(self, values: np.ndarray, encoding: Encoding) -> Parts:
        numbers = self._numbers(values)
        width = min(len(self.values), MOST_FEATURES)
        features = (numbers[:, None] == np.arange(width)).astype(np.float64)
        is_beyond = numbers >= width
        if is_beyond.any():
            features[is_beyond] = _random_signs(numbers[is_beyond]) / math.sqrt(width)
        return {"value": features}

    def describe(self) -> str:
        return with_count(len(self.values), "category", "categories")

    def extent(self) -> str:
        return quoted_list(self.values, 12)

    def _numbers(self, texts: np.ndarray) -> np.ndarray:
        """Each text's place in ``values``, allowing for other spellings; -1 if it is unseen."""
        exact = {value: place for place, value in enumerate(self.values)}
        keys = [_loose(value) for value in self.values]
        spellings = Counter(keys)
        loose = {key: place for place, key in enumerate(keys) if spellings[key] == 1}
        return map_distinct(lambda text: exact.get(text, loose.get(_loose(text), -1)), texts, int)

    def _warn_of_spellings(self, new: Sequence[str], findings: Findings) -> None:
        """Warn of new categories that are another one but for their case."""
        groups: dict[str, list[str]] = {}
        for value in (*self.values, *new):
            groups.setdefault(_loose(value), []).append(value)
        alike = [groups[key] for key in dict.fromkeys(map(_loose, new)) if key and groups[key][1:]]
        if alike:
            cure = "--merge-case makes each one" if SPEAKS_IN_FLAGS.get() else "spell them alike"
            where = f"in the column {truncated(self.name)!r} of {findings.source}, "
            shown = "; ".join(map(quoted_list, alike[:3]))
            problem = f"some categories differ only in case or spelling ({shown}); {cure}"
            findings.warn(problem, where, self.name)


def are_codes(cells: Cells) -> bool:
    """Whether whole numbers are codes: they have leading zeros, or recur and are named so."""
    if cells.whole_numbers is None:
        return False
    if not cells.is_real and any(map(_PADDED.fullmatch, cells.distinct)):
        return True
    return bool(_CODE_NAME.search(cells.name)) and not are_mostly_different(cells)


def _loose(text: str) -> str:
    """Reduce a category to what its usual spellings share; empty if it means missing."""
    if is_missing(text):
        return ""
    key = loose_key(text)
    if whole := re.fullmatch(r"0*(\d+)(?:\.0)?", key):
        return whole[1]
    if re.fullmatch(r"-?\d+\.\d+", key):  # float32 keeps only so many digits
        return f"{float(key):.6g}"
    return key


def _random_signs(numbers: np.ndarray) -> np.ndarray:
    """A row of ``MOST_FEATURES`` signs for each number, the same on every machine."""
    digests = (hashlib.shake_128(b"%d" % n).digest(MOST_FEATURES // 8) for n in numbers.tolist())
    bits = np.unpackbits(np.frombuffer(b"".join(digests), np.uint8))
    return 1.0 - 2.0 * bits.reshape(len(numbers), MOST_FEATURES)

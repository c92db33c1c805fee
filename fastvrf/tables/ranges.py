"""Numbers that lie far from the others: markers for a gap, typos, and queries out of range.

The functions take one column of floats, in which NaN is missing.
"""

import re

import numpy as np

TYPO_GAP = 3  # times the span of the other values, at least, between them and a typo
CLUSTER_GAP = 10  # the same for more than two values, which may well be real
MARKER_GAP = 5  # the same for a positive marker; a negative one needs only the span
LEAST_OTHERS = 8  # different values, from which a span can be judged
_NINES = re.compile(r"9{2,}[78]?|9{3,}\.9+|7{3,}|8{3,}")
_FILL_VALUE = 1e30  # netCDF and GIS programs mark gaps with larger numbers


def find_markers(values: np.ndarray) -> list[float]:
    """Find the values, such as −999, that stand for a gap."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ends = {*range(len(distinct))[:3], *range(len(distinct))[-3:]}
    candidates = [place for place in ends if _looks_like_marker(distinct[place])]
    if len(distinct) > LEAST_OTHERS and _is_odd_hundred(distinct, counts[0]):
        candidates.append(0)
    others = np.delete(distinct, candidates)
    if len(others) < 2:
        return []
    return [x for x in distinct[candidates].tolist() if _lies_apart(x, others[0], others[-1])]


def new_markers(values: np.ndarray, low: float, high: float) -> list[float]:
    """Find the usual markers among later values, given the examples' range."""
    outside = np.unique(values[(values < low) | (values > high)]).tolist()
    ends = outside[:3] + outside[-3:]
    return [x for x in ends if _looks_like_marker(x) and _lies_apart(x, low, high)]


def are_typos(values: np.ndarray) -> np.ndarray:
    """Which values are cut off from the rest by a wide gap: at each end two, or 3%, at most."""
    known = np.sort(values[~np.isnan(values)])
    rare = max(2, len(known) // 30)
    core = np.unique(known[rare:-rare])
    if len(core) < LEAST_OTHERS:
        return np.zeros(len(values), bool)
    high = _last_before_gap(known[-rare - 1 :], core[0], np.median(core))
    low = -_last_before_gap(-known[rare::-1], -core[-1], -np.median(core))
    return (values < low) | (values > high)


def are_far(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Which values lie outside the examples' range by more than its width, if it has any."""
    width = high - low
    return ((values < low - width) | (values > high + width)) & (width > 0)


def _looks_like_marker(value: float) -> bool:
    return value == -9 or abs(value) >= _FILL_VALUE or bool(_NINES.fullmatch(f"{abs(value):.12g}"))


def _is_odd_hundred(distinct: np.ndarray, count: int) -> bool:
    """Whether the least value is a negative hundred that recurs, and few others are round."""
    least = distinct[0]
    return bool(least < 0 and least % 100 == 0 and count > 2 and np.mean(distinct % 10 == 0) < 0.5)


def _lies_apart(marker: float, low: float, high: float) -> bool:
    """Whether a value that looks like a marker cannot belong to a range of real ones."""
    if marker < 0:
        return bool((low >= 0 and marker < -9) or low - marker > high - low > 0)
    return bool(marker - high > MARKER_GAP * (high - low) > 0)


def _last_before_gap(tail: np.ndarray, start: float, middle: float) -> float:
    """Walk up a rising tail to the first wide gap, and return the value before it.

    A skewed quantity has wide gaps by nature, so the gap must grow with the skew.

    Args:
        tail: the largest values.
        start: the other end of the usual values.
        middle: their median.
    """
    spans = tail[:-1] - start
    skews = np.maximum(spans / (2 * (middle - start)), 1)
    beyond = np.arange(len(spans), 0, -1)
    is_wide = np.diff(tail) / skews > np.where(beyond > 2, CLUSTER_GAP, TYPO_GAP) * spans
    return float(tail[is_wide.argmax()] if is_wide.any() else tail[-1])

"""How samples of more than 8 bits become bytes: by one range for all the images of a model.

A range for each image would hide that one is darker than another.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastvrf._legacy.images import stored_ranges
from fastvrf.errors import InputError

# Black and white, for "integer" and for "float" samples. An image of a kind that is absent is
# scaled by its own range.
Ranges = dict[str, list[float]]
Levels = Ranges | None  # as a model or a run stores them; _legacy/images.py says what None means
UNMEASURED: Ranges = {}
BYTES = "byte"  # this kind says that some images had 8 bits, and the others must look like those
_USUAL_WHITES = {"integer": (255, 1023, 4095, 65535), "float": (1, 255)}
_NO_DATA = 1e30  # maps mark gaps with float32's extremes
_FAR = 16  # an end value this many spreads from all others would leave them under 16 gray levels
_MOST_OUTLIERS = 8  # distinct values at each end; more are data


def fit_levels(images: Iterable[np.ndarray | None]) -> Ranges:
    """For each kind of sample, the range that holds those of all the images. None has 8 bits."""
    extremes: dict[str, list[float]] = {}
    for samples in images:
        if samples is None:
            extremes[BYTES] = [0, 255]
            continue
        known = samples[np.abs(samples) < _NO_DATA]
        extremes.setdefault(_kind(samples), []).extend(_outermost(known))
    return {
        kind: _range(kind, *_span(ends), BYTES in extremes)
        for kind, ends in sorted(extremes.items())
    }


def to_bytes(samples: np.ndarray, levels: Ranges, name: str) -> np.ndarray:
    """Scale an image's samples to 0..255, and refuse it if that would clip most of them."""
    kind = _kind(samples)
    if kind not in levels:
        levels = fit_levels([samples, None] if BYTES in levels else [samples])
    black, white = levels[kind]
    scaled = (samples.astype(np.float64) - black) * (255 / (white - black))
    if _is_mostly_outside(scaled[np.abs(samples) < _NO_DATA], samples.size):
        raise InputError(
            f"most samples of {name} lie outside {black:g} to {white:g}, the range of the "
            "images that the model learned from; scale it as those were"
        )
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)


def extended_levels(levels: Levels, measured: Ranges) -> Ranges:
    """A run's levels, with the measured range for each kind of sample that they lack."""
    return measured | stored_ranges(levels)


def require_levels(levels: Any) -> Levels:
    """Check that each range of stored levels is a black below a white, and return them."""
    for ends in stored_ranges(levels).values():
        if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
            raise ValueError(f"levels has the range {ends}; it must be [black, white]")
    return levels


def _kind(samples: np.ndarray) -> str:
    return "float" if samples.dtype.kind == "f" else "integer"


def _is_mostly_outside(scaled: np.ndarray, size: int) -> bool:
    """Whether over half of an image of this size is clipped, not counting a few values for gaps."""
    outside = scaled[(scaled < -1) | (scaled > 256)]
    if 2 * outside.size <= size:
        return False
    values, counts = np.unique(outside, return_counts=True)
    far_counts = np.sort(counts[(values < -255) | (values > 510)])
    gaps = far_counts[-_allowed_outliers(len(np.unique(scaled))) :].sum()
    return bool(2 * (outside.size - gaps) > size - gaps)


def _allowed_outliers(distinct_values: int) -> int:
    """How many values may be outliers. Among only a few values, most are the picture itself."""
    return _MOST_OUTLIERS if distinct_values >= 4 * _MOST_OUTLIERS else 1


def _outermost(samples: np.ndarray) -> list[float]:
    """The least and the largest distinct values, twice as many at each end as may be outliers."""
    values = np.unique(samples)
    count = 2 * _MOST_OUTLIERS
    return [float(value) for value in (*values[:count], *values[-count:])]


def _span(ends: list[float]) -> tuple[float, float]:
    """The least and the largest value, but for a few far from the rest, such as −9999 for a gap."""
    values = sorted(set(ends)) or [0.0]
    if len(values) < 4:
        return values[0], values[-1]
    outliers = _allowed_outliers(len(values))
    low, high = values[outliers], values[-1 - outliers]
    reach = _FAR * (high - low)
    kept = [value for value in values if low - reach <= value <= high + reach]
    return kept[0], kept[-1]


def _range(kind: str, least: float, most: float, beside_bytes: bool) -> list[float]:
    """Black and white for samples from ``least`` to ``most``.

    White is the first of … 1/4, 1, 4, 16, 64, 255, 1023, 4095 … that is high enough.
    ``beside_bytes`` says that other images of the model have 8 bits.
    """
    top = most / 1.1 if kind == "float" else max(most, 255)  # resampled floats overshoot
    usual = [white for white in _USUAL_WHITES.get(kind, (255,)) if white >= top]
    spread = most - least
    if beside_bytes and usual and least >= -usual[0] / 10 and not 0 < spread < usual[0] / 16:
        return [0.0, float(usual[0])]  # a dark or a pale photograph stays so
    white = 4.0 ** math.ceil(math.log2(top) / 2) if top > 0 else float(least == 0)
    if white >= 256:
        white -= 1
    black = min(least, 0.0)
    if 0 < spread < (white - black) / 8:  # a narrow band, such as temperatures in kelvin
        return [least - spread / 2, most + spread / 2]
    return [black, white]

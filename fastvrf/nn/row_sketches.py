"""Counts the copies among a stream's rows in bounded memory, by their extreme hashes.

A sketch is an int64 table ``[k, 2]`` of the k largest distinct hashes, in falling order, each with
the number of times that it came. Unused entries are 0. It is exact for up to k distinct hashes,
and beyond that a uniform sample of them. It does not depend on the order or the batches of the
rows. Sketches come in pairs ``[2, k, 2]``: one of the points, and one of points with targets.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

MAX_HASH = 2**62
HASHED_AT_ONCE = 1 << 16  # numbers, which then stay in the cache
MIXERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)  # SplitMix64's, as int64

# The count is then an estimate only where it is far above any fit's degrees of freedom.
ENTRIES_PER_FEATURE = 4
LEAST_ENTRIES = 1024
STANDARD_ERRORS = 6  # by which an estimate must fall short of the rows, to show copies

MEASURED_SHARE = 0.1  # of the recurring points: so many further targets show new measurements


class IndependentRows(NamedTuple):
    """The rows of a stream that are not copies of each other."""

    number: float
    repeats: Tensor  # how many times each row of a sample of them came, in float64


def sketch_size(features: int) -> int:
    """Return k for the sums of this many features."""
    return max(ENTRIES_PER_FEATURE * features, LEAST_ENTRIES) if features else 0


def row_entries(x: Tensor, y: Tensor) -> Tensor:
    """Return an entry of each sketch for every row, ``[2, n, 2]``."""
    points = _hashes(x, first_column=1)
    rows = points + _hashes(y, first_column=1 + x.shape[1])
    hashes = 1 + (_mixed(torch.stack([points, rows])) & (MAX_HASH - 1))
    return torch.stack([hashes, torch.ones_like(hashes)], -1)


def merged_sketches(sketches: Tensor, entries: Tensor, sign: int = 1) -> Tensor:
    """Return the sketches with these entries, ``[2, n, 2]``, added ``sign`` times.

    Hashes whose count falls to 0 keep their place, since what they displaced is lost.
    """
    merged = torch.zeros_like(sketches)
    for result, ours, theirs in zip(merged, sketches, entries.to(sketches.device), strict=True):
        hashes, places = torch.cat([ours[:, 0], theirs[:, 0]]).unique(return_inverse=True)
        counts = torch.zeros_like(hashes)
        counts.index_add_(0, places, torch.cat([ours[:, 1], sign * theirs[:, 1]]))
        largest = torch.stack([hashes, counts], 1).flip(0)[: len(result)]
        result[: len(largest)] = largest
    return merged


def independent_rows(sketches: Tensor, count: float) -> IndependentRows:
    """Tell which of ``count`` rows are independent.

    Equal rows are copies, unless recurring points often have several targets. Such points are
    measured anew and discrete targets agree by chance, so only whole passes are copies.
    """
    points, point_repeats = _distinct(sketches[0], count)
    rows, repeats = _distinct(sketches[1], count)
    ones = repeats.new_ones(1, dtype=torch.float64)
    if rows >= count:
        return IndependentRows(count, ones)
    recurring_points = points * float((point_repeats > 1).double().mean())
    sampling_error = STANDARD_ERRORS * _standard_error(sketches[1], rows)
    if rows - points > MEASURED_SHARE * recurring_points + sampling_error:
        passes = math.gcd(*repeats.tolist())
        return IndependentRows(count / passes, ones)
    return IndependentRows(rows, repeats.double())


def _distinct(sketch: Tensor, count: float) -> tuple[float, Tensor]:
    """Return how many of ``count`` hashes are distinct, and the repeats of those in the sketch."""
    hashes, counts = sketch.unbind(1)
    repeats = counts[counts > 0]
    if not len(repeats):  # averaging state_dicts can round every 1 down to 0
        return count, repeats
    has_copies = bool((repeats > 1).any())
    if not hashes[-1]:
        return len(repeats) if has_copies else count, repeats
    estimate = len(repeats) * MAX_HASH / (MAX_HASH + 1 - int(hashes[-1]))
    if has_copies or estimate + STANDARD_ERRORS * _standard_error(sketch, estimate) < count:
        return min(estimate, count), repeats
    return count, repeats


def _standard_error(sketch: Tensor, estimate: float) -> float:
    """Return the standard error of a sketch's distinct count, which is 0 until it is full."""
    return estimate / math.sqrt(len(sketch)) if sketch[-1, 0] else 0.0


def _hashes(values: Tensor, first_column: int) -> Tensor:
    """Hash each row's values, whatever their dtype. Columns of 0 at the end change nothing."""
    columns = torch.arange(values.shape[1], device=values.device) + first_column
    multipliers = _mixed(columns) | 1
    hashes = []
    for block in values.split(HASHED_AT_ONCE // max(len(columns), 1) + 1):
        bits = (block.double() + 0.0).view(torch.int64)  # the sum turns −0 into 0
        bits ^= bits >> 32  # a product carries only the low bits far
        hashes.append(bits.mul_(multipliers).sum(1))
    return torch.cat(hashes)


def _mixed(bits: Tensor) -> Tensor:
    """Let every bit of each number affect all the others."""
    for multiplier in MIXERS:
        bits = (bits ^ _high_half(bits)) * multiplier
    return bits ^ _high_half(bits)


def _high_half(bits: Tensor) -> Tensor:
    """Shift right by 32 bits, without the sign."""
    return (bits >> 32) & 0xFFFFFFFF

"""When an evaluation that aims at an interval has enough episodes.

It goes in rounds, whose sizes follow from the scores alone. So where it stops depends neither on
the size of a batch nor on the number of processes, and it reads from the device only a few times.
"""

import math
from numbers import Real

from torch import Tensor

from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError, named

FEWEST_WITH_CLASSES = 30  # from fewer, the scores' spread is too poorly known
FEWEST_IN_REGRESSION = 100  # squared errors have a long tail
LEAST_GROWTH = 1.1  # of the episodes, in one round
MOST_GROWTH = 2.0
SKEW_MARGIN = 4  # in simulations, it keeps about 95% of means within the interval of the truth


def require_interval(interval: float | None) -> None:
    """Refuse all but a positive number, and None."""
    is_number = isinstance(interval, Real) and not isinstance(interval, bool)
    if interval is not None and not (is_number and 0 < interval < math.inf):
        raise InputError(f"{named('interval')} is {interval!r}; it must be a number above 0")


def first_round(shape: TaskShape, interval: float) -> float:
    """Return how many episodes must be scored before their own interval is believed.

    A good model is perfect in most episodes, and their spread then seems to be nothing. A mistake
    that n episodes have not shown may still occur in 3 of n, and one class costs 100 / way points.
    """
    if shape.way == 1:
        return FEWEST_IN_REGRESSION
    return max(FEWEST_WITH_CLASSES, 3 * (100 / shape.way) / interval)


def after_next_round(each: Tensor, ci95: float, interval: float) -> float:
    """Return how many episodes to have after another round; as many as now if none is needed."""
    width = ci95 + SKEW_MARGIN * _bias_from_stopping(each)
    if width <= interval:
        return len(each)
    ratio = min(width / interval, math.sqrt(MOST_GROWTH))  # it narrows as the root of the episodes
    return len(each) * max(ratio**2, LEAST_GROWTH)


def _bias_from_stopping(each: Tensor) -> float:
    """Estimate how far a mean is moved by stopping at a narrow interval: skewness · spread / n.

    Where a few episodes are far worse than the rest, those runs stop first that have met fewest.
    """
    deviations = each - each.mean()
    squares = float(deviations.square().sum())
    return abs(float(deviations.pow(3).mean())) / squares if squares else 0.0

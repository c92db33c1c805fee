"""BFGS within bounds, for many small problems at once. Each ends by itself, and is then dropped.

Its own steps are in NumPy, whose calls on a few numbers take a fraction of torch's time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

MOST_EVALUATIONS = 1000
LONGEST_STEP = 1.5  # along any coordinate
# A problem has converged once a step gains less than a tolerance, and the slopes are gentle.
TOLERANCE = 3e-4
GENTLE_SLOPE = 2e-2  # at that tolerance; it grows as the tolerance's root
# If a step this short gains nothing either, the value is as low as its rounding can show.
SHORTEST_STEP = 1e-4

# Takes the numbers of some problems and their points [k, P]. Gives values [k] and gradients [k, P].
Objective = Callable[[ndarray, ndarray], tuple[ndarray, ndarray]]


class Minimum(NamedTuple):
    """Where each search has ended."""

    point: ndarray
    value: ndarray  # infinite if not even the start had a value
    converged: ndarray


@dataclass(slots=True)
class _Searches:
    """The problems that are still being searched."""

    numbers: ndarray
    point: ndarray
    value: ndarray
    gradient: ndarray
    inverse: ndarray  # [k, P, P], the estimate of the inverse Hessian
    trust: ndarray  # the share of the Newton step that is tried next

    def only(self, kept: ndarray) -> "_Searches":
        return _Searches(*(getattr(self, name)[kept] for name in self.__slots__))


@np.errstate(all="ignore")  # a step may well land where the value is not finite
def minimize(
    objective: Objective,
    start: ndarray,
    lower: ndarray,
    upper: ndarray,
    tolerance: float = TOLERANCE,
) -> Minimum:
    """Search from ``start`` ``[T, P]``, within bounds ``[P]``."""
    point = start.clip(lower, upper)
    numbers = np.arange(len(point))
    value, gradient = objective(numbers, point)
    steepest = np.maximum(np.abs(gradient).max(1), 1)
    inverse = np.eye(point.shape[1]) / np.sqrt(steepest)[:, None, None]
    live = _Searches(numbers, point, value, gradient, inverse, np.ones_like(value))
    live = live.only(np.isfinite(value + steepest))
    found = Minimum(point, np.full_like(value, np.inf), np.zeros(len(point), bool))
    for left in reversed(range(MOST_EVALUATIONS)):
        if not len(live.numbers):
            break
        converged, blocked = _advance(objective, live, lower, upper, tolerance)
        ended = converged | blocked | (left == 0)
        if ended.any():
            for whole, part in zip(found, (live.point, live.value, converged), strict=True):
                whole[live.numbers[ended]] = part[ended]
            live = live.only(~ended)
    return found


def _advance(
    objective: Objective, live: _Searches, lower: ndarray, upper: ndarray, tolerance: float
) -> tuple[ndarray, ndarray]:
    """Try one step in each problem. Gives those that have converged, and those that cannot move."""
    free = np.where(live.gradient > 0, live.point > lower, live.point < upper)  # of the bounds
    slopes = live.gradient * free
    newton = -(live.inverse @ slopes[..., None])[..., 0] * free
    share = live.trust * np.minimum(1, LONGEST_STEP / np.abs(newton).max(1))
    point = (live.point + share[:, None] * newton).clip(lower, upper)
    step = point - live.point
    value, gradient = objective(live.numbers, point)

    promised = -(slopes * step).sum(1)
    gain = live.value - value
    taken = (gain > 1e-4 * np.maximum(promised, 0)) & np.isfinite(gradient.sum(1))
    change = np.where(taken[:, None], gradient * free - slopes, 0)
    _update(live.inverse, step, change, -share[:, None] * slopes, taken)
    live.point = np.where(taken[:, None], point, live.point)
    live.value = np.where(taken, value, live.value)
    live.gradient = np.where(taken[:, None], gradient, live.gradient)
    parabola = np.fmax(promised / (2 * (promised - gain)), 0.1)  # its lowest point along the step
    live.trust = np.where(taken, 1, live.trust * np.minimum(parabola, 0.5))

    is_gentle = np.abs(live.gradient * free).max(1) < GENTLE_SLOPE * (tolerance / TOLERANCE) ** 0.5
    is_stuck = ~taken & (np.abs(step).max(1) < SHORTEST_STEP)
    at_a_wall = is_stuck & np.isinf(value) & ~is_gentle  # as of a prior that is 0 beyond it
    return (is_stuck & ~at_a_wall) | (is_gentle & (np.abs(gain) < tolerance)), at_a_wall


def _update(
    inverse: ndarray, step: ndarray, change: ndarray, expected: ndarray, taken: ndarray
) -> None:
    """Make the inverse Hessians map the gradients' change to the step, where that was ``taken``.

    Where the value curves much less than ``expected``, Powell's damping keeps them positive.
    """
    curvature = (step * change).sum(1)
    foreseen = (step * expected).sum(1)
    blend = np.where(curvature < 0.2 * foreseen, 0.8 * foreseen / (foreseen - curvature), 1)
    change = expected + blend[:, None] * (change - expected)
    curvature = (step * change).sum(1)
    usable = taken & (curvature > 1e-14)
    change = np.where(usable[:, None], change, 0)
    scaled = np.where(usable[:, None], step / curvature[:, None], 0)
    mapped = (inverse @ change[..., None])[..., 0]
    half = scaled * ((change * mapped).sum(1) + curvature * usable)[:, None] / 2 - mapped
    term = scaled[:, :, None] * np.where(usable[:, None], half, 0)[:, None, :]
    inverse += term + term.swapaxes(1, 2)

"""What nearest neighbors tell: where unlabeled inputs gather, and which inputs are strangers."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError, named
from fastvrf.estimators.core.predictor import BLOCK, Solver
from fastvrf.estimators.core.scaling import Scaling
from fastvrf.estimators.core.sparse_process import SAMPLED, SparseProcess

MOST_UNLABELED = 10_000
# Stored models predict by the following, so a change to them is a change of format.
NEIGHBORS = 10
PULL = 0.7  # the share of the way that a point moves to neighbors that are all near
NEAR, FADE = 1.5, 0.5  # in deviations above the median: where a neighbor counts half; how softly
HUBS = 0.4  # the power of its reach by which a neighbor's distance is divided, in choosing it


class Pool:
    """Unlabeled inputs. Each point moves towards its nearest ones, which draws a class together.

    A neighbor's reach is the distance to its own last neighbor. A point's remoteness is its
    distance over that reach. Only points about as near as the pool's own get pulled, so a class
    that the pool lacks is not drawn into others.
    """

    def __init__(self, points: Tensor, scaling: Scaling, pull: float = PULL) -> None:
        self.points, self.scaling, self.pull, self.scaled = points, scaling, pull, scaling(points)
        self.reach = _nearest(self.scaled, self.scaled, NEIGHBORS + 1)[0][:, -1].clamp(min=1e-9)
        places, remoteness = self._neighbors(points, skip=1)
        low, self.median, high = np.quantile(remoteness.numpy(), [0.16, 0.5, 0.84]).tolist()
        self.deviation = min(max((high - low) / 2, 0.01), 0.17)
        weights = self._weights(remoteness)
        self.usual, self.goals = (
            float(weights.mean()),
            _moved(points, points, places, PULL * weights),
        )

    def __call__(self, features: Tensor) -> Tensor:
        places, remoteness = self._neighbors(features)
        return _moved(features, self.goals, places, self.pull * self._weights(remoteness))

    def adapt(self, examples: Tensor) -> None:
        """Pull less if many of the labeled examples have no near neighbors."""
        covered = float(self._weights(self._neighbors(examples)[1]).mean()) / self.usual
        self.pull = PULL * min(covered, 1) ** 4

    def _neighbors(self, features: Tensor, skip: int = 0) -> tuple[Tensor, Tensor]:
        divisors = self.reach**HUBS
        found = _nearest(self.scaling(features), self.scaled, NEIGHBORS + skip, divisors)
        distances, places = (part[:, skip:] for part in found)
        return places, distances * (divisors / self.reach)[places]

    def _weights(self, remoteness: Tensor) -> Tensor:
        return torch.sigmoid((NEAR - (remoteness - self.median) / self.deviation) / FADE)


def fit_pool(unlabeled: Tensor, examples: Tensor, scaling: Scaling) -> Pool:
    points = torch.from_numpy(np.unique(unlabeled.numpy(), axis=0))
    if len(points) <= 2 * NEIGHBORS:
        raise InputError(
            f"{named('unlabeled')} has {len(points)} distinct inputs; it takes more than "
            f"{2 * NEIGHBORS} to be of use, and many for each class"
        )
    pool = Pool(points, scaling)
    pool.adapt(examples)
    return pool


def stranger_test(solver: Solver, rate: float) -> Callable[[Tensor], np.ndarray]:
    """Tells which inputs are farther from every example than all but ``rate`` of the examples are
    from the others. Repeated examples count once."""
    if not 0 < rate < 1:
        raise InputError(f"the rate to reject at is {rate}; it must be a share such as 0.05")
    support, scaling = solver.support, getattr(solver, "scaling", torch.clone)
    examples = points = scaling(support.points)
    if isinstance(solver, SparseProcess):  # the inducing points are more examples to be near
        points = torch.from_numpy(np.unique(torch.cat([points, solver.basis._x]).numpy(), axis=0))
    rows = (solver if isinstance(solver, SparseProcess) else support).can_leave_out.nonzero()[:, 0]
    if not len(rows) or len(points) < 2:
        raise InputError(
            "rejecting takes two examples of some class, to see how far apart they lie"
        )
    gaps = _nearest(examples[rows[:: math.ceil(len(rows) / SAMPLED)]], points, 2)[0][:, 1]
    limit = _upper_quantile(gaps.numpy(), rate) + 1e-6
    return lambda features: (_nearest(scaling(features), points, 1)[0][:, 0] > limit).numpy()


def _upper_quantile(values: np.ndarray, rate: float) -> float:
    """What a new value exceeds with that probability. Past the largest, the tail is exponential."""
    values, chances = np.sort(values)[::-1], np.arange(1, len(values) + 1) / (len(values) + 1)
    top = values[: max(len(values) // 4, 1) + 1]
    beyond = (top - top[-1]).sum() / max(len(top) - 1, 1) * math.log(max(chances[0] / rate, 1))
    return float(np.interp(rate, chances, values) + beyond)


def _nearest(
    query: Tensor, points: Tensor, count: int, divisors: Tensor | float = 1.0
) -> tuple[Tensor, Tensor]:
    """The least distances, each over its point's divisor, and those points' places."""
    origin, distances = points[0], query.new_empty(len(query), count)
    places, points = torch.empty_like(distances, dtype=torch.long), points - origin
    for start in range(0, len(query), BLOCK):
        rows = slice(start, start + BLOCK)
        every = torch.cdist(query[rows] - origin, points).div_(divisors)
        distances[rows], places[rows] = every.topk(count, largest=False)
    return distances, places


def _moved(points: Tensor, goals: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    moved = points.clone()
    for place, weight in zip(places.T, weights.T, strict=True):
        moved += weight[:, None] / NEIGHBORS * (goals[place] - points)
    return moved

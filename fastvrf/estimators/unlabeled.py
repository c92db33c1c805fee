"""Semi-supervised learning: every input moves towards its nearest unlabeled ones."""

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError, named
from fastvrf.estimators.feature_scaling import Scaling
from fastvrf.estimators.neighbors import nearest_neighbors
from fastvrf.estimators.record import ModelRecord
from fastvrf.tables.schema import Widening

MOST_UNLABELED = 10_000
# Stored models predict by the following, so a change to them is a change of format.
NEIGHBORS = 10
PULL = 0.7  # the share of the way that a point moves to neighbors that are all near
NEAR = 1.5  # the remoteness at which a neighbor counts half, in deviations above the median
FADE = 0.5  # how softly it stops counting, in deviations
HUB_POWER = 0.4  # the power of its reach by which a neighbor's distance is divided, in choosing it


class UnlabeledPool:
    """Unlabeled inputs. Each point moves towards its nearest ones, which draws a class together.

    A neighbor's reach is the distance to its own last neighbor. A point's remoteness is its
    distance over that reach. Only points about as near as the pool's own get pulled, so a class
    that the pool lacks is not drawn into others.
    """

    def __init__(self, points: Tensor, scaling: Scaling, pull: float = PULL) -> None:
        self.points = points
        self.scaling = scaling
        self.pull = pull
        self.scaled_points = scaling(points)
        distances, _ = nearest_neighbors(self.scaled_points, self.scaled_points, NEIGHBORS + 1)
        self.reach = distances[:, -1].clamp(min=1e-9)

        places, remoteness = self._neighbors(points, skip=1)  # the nearest is the point itself
        low, self.median, high = np.quantile(remoteness.numpy(), [0.16, 0.5, 0.84]).tolist()
        self.deviation = min(max((high - low) / 2, 0.01), 0.17)
        weights = self._weights(remoteness)
        self.mean_weight = float(weights.mean())
        self.moved_points = _moved_towards(points, points, places, PULL * weights)

    @classmethod
    def fit(cls, unlabeled: Tensor, examples: Tensor, scaling: Scaling) -> "UnlabeledPool":
        """Make a pool, which pulls less if many of the labeled examples have no near neighbors."""
        points = torch.from_numpy(np.unique(unlabeled.numpy(), axis=0))
        if len(points) <= 2 * NEIGHBORS:
            raise InputError(
                f"{named('unlabeled')} has {len(points)} distinct inputs; it takes more than "
                f"{2 * NEIGHBORS} to be of use, and many for each class"
            )
        pool = cls(points, scaling)
        _, remoteness = pool._neighbors(examples)
        covered = float(pool._weights(remoteness).mean()) / pool.mean_weight
        pool.pull = PULL * min(covered, 1) ** 4
        return pool

    def move(self, features: Tensor) -> Tensor:
        """The features ``[m, d]``, each moved towards its neighbors in the pool."""
        places, remoteness = self._neighbors(features)
        shares = self.pull * self._weights(remoteness)
        return _moved_towards(features, self.moved_points, places, shares)

    def widened(self, widening: Widening) -> "UnlabeledPool":
        """The same pool with more features, which take no part in choosing neighbors."""
        points = torch.from_numpy(widening.points(self.points.numpy()))
        factors = torch.from_numpy(widening.padded(self.scaling.factors.numpy()))
        return UnlabeledPool(points, self.scaling._replace(factors=factors), self.pull)

    def to_record(self) -> ModelRecord:
        values = {"pool": {"scaling": self.scaling.name, "pull": self.pull}}
        tensors = {"pool.points": self.points, "pool.factors": self.scaling.factors}
        return ModelRecord(values, tensors)

    @classmethod
    def from_record(cls, record: ModelRecord) -> "UnlabeledPool":
        values = record.values["pool"]
        scaling = Scaling(values["scaling"], record.tensors["pool.factors"])
        return cls(record.tensors["pool.points"], scaling, values["pull"])

    def _neighbors(self, features: Tensor, skip: int = 0) -> tuple[Tensor, Tensor]:
        """The places of each row's neighbors after the first ``skip``, and its remoteness."""
        divisors = self.reach**HUB_POWER
        distances, places = nearest_neighbors(
            self.scaling(features), self.scaled_points, NEIGHBORS + skip, divisors
        )
        places = places[:, skip:]
        return places, distances[:, skip:] * (divisors / self.reach)[places]

    def _weights(self, remoteness: Tensor) -> Tensor:
        """How much each neighbor counts, from 1 if it is near to 0 if it is remote."""
        return torch.sigmoid((NEAR - (remoteness - self.median) / self.deviation) / FADE)


def _moved_towards(points: Tensor, goals: Tensor, places: Tensor, shares: Tensor) -> Tensor:
    """Move each point by the mean, over its neighbors, of a share of the way to their goals."""
    moved = points.clone()
    for place, share in zip(places.T, shares.T, strict=True):
        moved += share[:, None] / NEIGHBORS * (goals[place] - points)
    return moved

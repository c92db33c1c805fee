"""Active learning: which inputs to label next."""

from collections.abc import Callable, Iterable
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from fastvrf.errors import InputError, named
from fastvrf.estimators.encoder import FeatureBatch

CANDIDATES = 3  # of the least certain inputs, for each that is suggested


def shortlist(certainties: np.ndarray, features: Tensor, count: int) -> np.ndarray:
    """The places of different candidates for ``count`` suggestions, the least certain first."""
    if not (isinstance(count, Integral) and count > 0):
        raise InputError(f"{named('count')} is {count!r}; it must be a whole number above 0")
    rows = features.numpy()
    places: dict[bytes, int] = {}
    for place in certainties.argsort(kind="stable").tolist():
        places.setdefault(rows[place].tobytes(), place)
        if len(places) == CANDIDATES * count:
            break
    return np.array(list(places.values()))


def spread_out(points: Tensor, count: int) -> list[int]:
    """Choose among a shortlist's points: the first, then each time one far from those chosen.

    A point's distance to the nearest chosen one counts less the later it stands in the list.
    """
    priorities = torch.arange(len(points), 0, -1, dtype=points.dtype)
    distances = torch.full_like(priorities, torch.inf)
    chosen: list[int] = []
    while len(chosen) < min(count, len(points)):
        place = int((distances * priorities).argmax())
        chosen.append(place)
        distances = distances.minimum((points - points[place]).norm(dim=1))
        distances[place] = -1
    return chosen


def shortlist_of_batches(
    certainty: Callable[[FeatureBatch], np.ndarray], batches: Iterable[FeatureBatch], count: int
) -> FeatureBatch | None:
    """The shortlist of all the batches, holding no more meanwhile; None if there are none."""
    kept = None
    certainties = np.empty(0)
    for batch in batches:
        certainties = np.concatenate([certainties, certainty(batch)])
        if kept is not None:
            features = torch.cat([kept.features, batch.features])
            batch = FeatureBatch([*kept.names, *batch.names], features)
        rows = shortlist(certainties, batch.features, count)
        kept = batch.rows(rows)
        certainties = certainties[rows]
    return kept

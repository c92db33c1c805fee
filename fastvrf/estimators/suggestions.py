"""Active learning: which inputs to label next."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Integral

import numpy as np
import torch

from fastvrf.errors import InputError, named
from fastvrf.estimators.encoder import FeatureBatch


def least_certain(certainties: np.ndarray, count: int) -> np.ndarray:
    """The places of the ``count`` least certainties, the least first."""
    if not (isinstance(count, Integral) and count > 0):
        raise InputError(f"{named('count')} is {count!r}; it must be a whole number above 0")
    return certainties.argsort(kind="stable")[:count]


def least_certain_of_batches(
    certainty: Callable[[FeatureBatch], np.ndarray], batches: Iterable[FeatureBatch], count: int
) -> Iterator[FeatureBatch]:
    """Yield the least certain inputs of all the batches as one, holding no more meanwhile."""
    kept = None
    certainties = np.empty(0)
    for batch in batches:
        certainties = np.concatenate([certainties, certainty(batch)])
        names, features = batch.names, batch.features
        if kept is not None:
            names = [*kept.names, *names]
            features = torch.cat([kept.features, features])
        rows = least_certain(certainties, count)
        kept = FeatureBatch([names[row] for row in rows], features[rows])
        certainties = certainties[rows]
    if kept is not None:
        yield kept

"""The random samples of a support set on which hyperparameters are searched and compared."""

import torch
from torch import Tensor

from fastvrf.estimators.support_set import SupportSet

SEARCHED = 500  # points at most, unless a fit to them all takes much longer than the search
COMPARED = 2048  # points on whose leave-one-out errors processes are compared


def searched_points(support: SupportSet) -> int:
    """On how many points to search for each column's lengthscale."""
    return 2 * SEARCHED if len(support) > COMPARED else SEARCHED


def random_sample(support: SupportSet, most: int) -> SupportSet:
    """At most ``most`` random points, as a problem of their own."""
    order = torch.randperm(len(support), generator=torch.Generator().manual_seed(0))
    return support.subsample(order[:most])


def sample_to_search(support: SupportSet, most: int | None = None) -> SupportSet | None:
    """The points of ``rows_to_search``, or None where their labels say nothing about distances."""
    rows = _informative_rows(support, most or SEARCHED)
    return None if rows is None else support.subsample(rows)


def can_search(support: SupportSet) -> bool:
    """Whether ``sample_to_search`` has a sample to give."""
    return _informative_rows(support, SEARCHED) is not None


def rows_to_search(support: SupportSet, rows: Tensor, most: int) -> Tensor:
    """At most ``most`` of these rows at random, with several of each class that is taken."""
    generator = torch.Generator().manual_seed(0)
    rows = rows[torch.randperm(len(rows), generator=generator)]
    if support.has_classes and len(rows) > most:
        classes = support.y[rows]
        members = rows[classes.argsort(stable=True)].split(classes.bincount().tolist())
        per_class = max(5, most // len(classes.unique()))
        order = torch.randperm(len(members), generator=generator).tolist()
        first = [members[index][:per_class] for index in order]
        rest = rows[~torch.isin(rows, torch.cat(first))]
        rows = torch.cat([*first, rest])
    return rows[:most]


def _informative_rows(support: SupportSet, most: int) -> Tensor | None:
    """At most ``most`` random rows that have a peer; None if their labels are all the same."""
    rows = rows_to_search(support, support.has_peer.nonzero()[:, 0], most)
    labels_differ = (support.y[rows] != support.y[rows[:1]]).any()
    return rows if labels_differ else None

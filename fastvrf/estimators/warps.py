"""Changes to single features that make long tails and thresholds easy for a kernel function.

Each keeps its feature's variance. They are fitted again when a model is loaded, so they are part
of the stored format.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fastvrf.tables.rounding import varies

STEPS = 8  # of a feature, each of which rises over an equal share of the examples

Curve = Callable[[ndarray], ndarray]  # from one feature's values, [m], to new features, [m, k]


class Warp(NamedTuple):
    """Calling it turns points ``[m, d]`` into ``[m, d']``, with the warped features last."""

    kept: Tensor  # the places of the features that stay
    curves: dict[int, Curve]
    factors: Tensor  # of the warped features
    sources: Tensor  # [d']: the feature that each new one comes from
    center: Tensor | None = None  # [d']

    def __call__(self, points: Tensor) -> Tensor:
        if self.curves:
            columns = points.numpy().T
            parts = [curve(columns[place]) for place, curve in self.curves.items()]
            warped = torch.from_numpy(np.hstack(parts)) * self.factors
            points = torch.cat([points[:, self.kept], warped], 1)
        return points if self.center is None else points - self.center


def fit_warp(name: str | None, warped: Sequence[int], points: Tensor, centers: bool) -> Warp:
    """The named warp of these features of the points. With ``centers``, their mean becomes 0."""
    kept = sorted(set(range(points.shape[1])) - set(warped))
    curves = {}
    factors: list[float] = []
    sources = list(kept)
    for place in warped:
        assert name is not None
        values = points[:, place].numpy()
        curves[place] = WARPS[name](values)
        variances = curves[place](values).var(0)
        factor = (values.var() / variances.sum()) ** 0.5 if variances.any() else 0.0
        factors += [factor] * len(variances)
        sources += [place] * len(variances)
    warp = Warp(
        torch.tensor(kept, dtype=torch.long),
        curves,
        points.new_tensor(factors),
        torch.tensor(sources),
    )
    return warp._replace(center=warp(points).mean(0)) if centers else warp


def warpable(points: Tensor, groups: Tensor) -> tuple[int, ...]:
    """The features that are a whole column, and have more than two values."""
    is_varied = varies(points)
    alone = (groups.bincount()[groups] == 1).nonzero()[:, 0].tolist()
    return tuple(
        place for place in alone if is_varied[place] and len(points[:, place].unique()) > 2
    )


def _fit_asinh(examples: ndarray) -> Curve:
    """A curve that is straight near the median, and logarithmic in both tails."""
    median = np.median(examples)
    distances = np.abs(examples - median)
    unit = np.median(distances[distances > 0]) if distances.any() else 1.0
    return partial(_asinh, median, unit)


def _asinh(median: float, unit: float, values: ndarray) -> ndarray:
    return np.arcsinh((values[:, None] - median) / unit)


def _fit_steps(examples: ndarray) -> Curve:
    """Ramps over the quantiles, one after another. Distances then add up, as in a forest."""
    knots, counts = np.unique(examples, return_counts=True)
    ranks = (counts.cumsum() - counts / 2) / len(examples)
    return partial(_steps, knots, ranks)


def _steps(knots: ndarray, ranks: ndarray, values: ndarray) -> ndarray:
    return (STEPS * np.interp(values, knots, ranks)[:, None] - np.arange(STEPS)).clip(0, 1)


WARPS: dict[str, Callable[[ndarray], Curve]] = {"asinh": _fit_asinh, "steps": _fit_steps}

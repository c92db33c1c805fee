"""Plausible hyperparameters from the data's own spreads, which free the search of their units."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastvrf.covariances.built_in import is_built_in
from fastvrf.covariances.hyperparameters import NOISE, with_values
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.optimize.problem import Problem

REACHES = (1.0, 0.25, 0.0625)  # of the guessed lengthscales, over the distance between points
NEAR_SHARE = 0.8  # of a column's values, none of which counts as distant
NOISE_SHARE = 0.1  # of the targets' variance


class Guesses:
    """Guesses at the hyperparameters with these paths. The others keep their given values."""

    def __init__(self, problem: Problem, learned: Sequence[str]) -> None:
        self.problem = problem
        self.units = {path: problem.fields[path].unit for path in learned}
        x, y = problem.data["x"], problem.data["y"]
        self.real = problem.data.get("mask", x.new_ones(x.shape[:2], dtype=torch.bool))
        variances = self._spreads(x).square()
        self.distances = {  # by the number of a field's last dimension
            x.shape[2]: _or_one(variances * x.shape[2]).sqrt(),
            1: _or_one(variances.sum(1, keepdim=True)).sqrt(),
        }
        self.signal = _or_one(self._mean(y.square()).mean(1))
        changes = self._variances(y).mean(1)
        self.noise = NOISE_SHARE * changes.where(changes > 0, self.signal)

    def stop_guessing(self, path: str) -> None:
        """Leave this hyperparameter at its start from now on."""
        del self.units[path]

    def given(self) -> list[Tensors]:
        """The given values, and the same with the scales and the noise guessed."""
        return [self.problem.start, self._with_variances(self.problem.start)]

    def guessed(self) -> list[Tensors]:
        """Values that do not depend on the data's units, from long lengthscales to short ones."""
        lengths = self._lengths_at_the_distances()
        guesses = []
        for reach in REACHES if lengths else REACHES[:1]:
            scaled = {path: v * reach ** self.units[path].length for path, v in lengths.items()}
            guesses.append(self._with_variances(self.problem.start | scaled))
        return guesses

    def typical(self) -> Tensors:
        """A positive size for each learned value, which depends on the data alone."""
        values = dict(self.problem.start)
        for path, unit in self.units.items():
            if unit.length:
                values[path] = (self._distance(path) ** unit.length).expand_as(values[path])
        values = self._with_variances(values)
        return {path: values[path] for path in self.units}

    def _lengths_at_the_distances(self) -> Tensors:
        """The given lengths and frequencies, all stretched alike until their mean is typical.

        Their ratios stay, or the parts of a sum would start as one and never part.
        """
        given = self.problem.start
        paths = [path for path, unit in self.units.items() if unit.length]
        excesses: dict[int, list[Tensor]] = {}
        for path in paths:
            distance = self._distance(path)
            excess = given[path].abs().log() / self.units[path].length - distance.log()
            if not self.units[path].signed:
                width = self._width(path)
                excesses.setdefault(width, []).append(excess.view(len(excess), -1, width))
        stretched = {}
        for path in paths:
            stretched[path] = given[path]
            if parts := excesses.get(self._width(path)):
                mean = torch.cat(parts, 1).nan_to_num(torch.nan, torch.nan, torch.nan).nanmean(1)
                mean = mean.nan_to_num(0).view_as(self._distance(path))
                stretched[path] = given[path] * (-self.units[path].length * mean).exp()
        return stretched

    def _with_variances(self, values: Tensors) -> Tensors:
        """The values with scales and a noise that would explain the targets' size."""
        values = dict(values)
        self._share_out(self.problem.covariance, self.signal, values, "")
        if NOISE in self.units:
            weights = self.problem.data.get("sample_weight")
            weight = 1 if weights is None else self._mean(weights.log()[..., None])[:, 0].exp()
            values[NOISE] = self.noise * weight
        return values

    def _share_out(self, part: Any, variance: Tensor, values: Tensors, prefix: str) -> None:
        """Set the scales within this part so that it has this variance, as far as they can."""
        if not is_built_in(part):
            return
        left = variance
        scales = [prefix + name for name, unit in part.UNITS.items() if not unit.length]
        if part.PARTS and scales:  # a scale times its part
            (path,) = scales
            left = (
                torch.ones_like(variance)
                if path in self.units
                else variance / _or_one(values[path])
            )
        for name in part.PARTS:
            inner = getattr(part, name)
            self._share_out(inner, left, values, f"{prefix}{name}.")
            if not part.IS_LINEAR_IN_PARTS:  # a product
                left = left / self._prior_variance(inner, values, f"{prefix}{name}.")
        for path in scales:
            if path in self.units:
                values[path] = torch.ones_like(values[path])
                factor = variance / self._prior_variance(part, values, prefix)
                values[path] = values[path] * factor.view(-1, *[1] * (values[path].dim() - 1))

    def _prior_variance(self, part: Any, values: Tensors, prefix: str) -> Tensor:
        """The part's mean prior variance at the points, ``[T]``."""
        x = self.problem.data["x"]
        variances = gram.evaluate_diagonal(with_values(part, values, prefix), x, 1)
        return _or_one(self._mean(variances[..., None])[:, 0])

    def _width(self, path: str) -> int:
        value = self.problem.start[path]
        return value.shape[-1] if value.dim() > 1 else 1

    def _distance(self, path: str) -> Tensor:
        """The distance between points, in a shape that broadcasts with this value."""
        distances = self.distances[self._width(path)]
        dims = self.problem.fields[path].dims
        return distances[:, 0] if dims == 0 else distances[:, *[None] * (dims - 1)]

    def _spreads(self, x: Tensor) -> Tensor:
        """Each column's standard deviation, or less where a few distant points make it."""
        real = x.where(self.real[..., None], torch.nan)
        deviations = (real - real.nanmedian(1, keepdim=True).values).abs()
        place = (NEAR_SHARE * (self.real.sum(1) - 1).clamp(min=0)).long()[:, None, None]
        reach = deviations.sort(1).values.take_along_dim(place, 1)[:, 0]  # NaN sorts last
        robust = 1.6 * reach  # twice a normal column's standard deviation
        spreads = self._variances(x).sqrt()
        return spreads.minimum(robust).where(robust > 0, spreads)

    def _variances(self, rows: Tensor) -> Tensor:
        """Each column's variance over the real points, which is exactly 0 if it is constant."""
        first = self.real.byte().argmax(1)[:, None, None]
        offsets = rows - rows.take_along_dim(first, 1)
        return self._mean((offsets - self._mean(offsets)[:, None]).square())

    def _mean(self, rows: Tensor) -> Tensor:
        """The mean over each task's real points, from ``[T, n, k]`` to ``[T, k]``."""
        counts = self.real.sum(1, keepdim=True).clamp(min=1)
        return rows.where(self.real[..., None], 0).sum(1) / counts


def _or_one(sizes: Tensor) -> Tensor:
    return sizes.where(sizes > 0, 1)

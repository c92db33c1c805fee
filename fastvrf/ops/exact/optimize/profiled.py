"""The likelihood at the best output scale, which has a closed form and so needs no search.

With A = s (K + r I) and N targets, it is best at s = yᵀ (K + r I)⁻¹ y / N. Searching only for the
rest takes about a quarter fewer steps.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike, Scaled
from fastvrf.covariances.hyperparameters import NOISE, with_values
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.optimize.likelihood import Likelihood
from fastvrf.ops.exact.optimize.starts import Guesses
from fastvrf.ops.solve import krr_solve_ex

SCALE = "scale"
LEAST_SCALE = 1e-10  # of the typical one; targets that are all 0 would ask for none


def can_profile(covariance: CovarianceLike, learned: Collection[str]) -> bool:
    """Whether the whole system, with its noise, may be scaled freely."""
    return type(covariance) is Scaled and SCALE in learned and NOISE in learned


class ProfiledLikelihood(Likelihood):
    """The log marginal likelihood up to a constant. Values keep a typical scale until the end."""

    def __init__(self, covariance: CovarianceLike, tensors: Tensors, options: Options) -> None:
        super().__init__(covariance, tensors, options, log_prior=None)
        guesses = Guesses(self, [SCALE])
        typical = guesses.typical()[SCALE]
        ratio = (self.start[NOISE] / self.start[SCALE]).nan_to_num(1, 1)
        self.start |= {SCALE: typical, NOISE: ratio * typical}
        y = self.data["y"]
        self.data["y"] = y.where(guesses.real[..., None], 0)
        self.counts = (guesses.real.sum(1) * y.shape[2]).to(y.dtype).clamp(min=1)

    def __call__(self, values: Tensors, numbers: Tensor, learns_noise: bool) -> Tensor:
        scale, logdet = self._best_scale(values, numbers)
        counts = self.of_tasks(self.counts, numbers)
        return -0.5 * torch.add(counts * scale.log(), logdet, alpha=self.data["y"].shape[2])

    def completed(self, values: Tensors, learns_noise: bool) -> Tensors:
        numbers = torch.arange(len(self.counts), device=self.counts.device)
        scales = []
        for group in self.groups(numbers):
            some = {path: self.of_tasks(value, group) for path, value in values.items()}
            scales.append(self._best_scale(some, group)[0])
        scale = torch.cat(scales)
        noise = super().completed(values, learns_noise)[NOISE]
        return values | {SCALE: scale, NOISE: noise * (scale / values[SCALE])}

    def _best_scale(self, values: Tensors, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """s, and log det (K + r I), for the tasks of these numbers."""
        data = {name: self.of_tasks(tensor, numbers) for name, tensor in self.data.items()}
        assert isinstance(self.covariance, Scaled)
        unscaled = with_values(self.covariance.covariance, values, "covariance.")
        prior = gram.evaluate(unscaled, {"x": data["x"]}, self.options)
        solved = krr_solve_ex(
            prior,
            data["y"],
            self.sound_noise(values[NOISE] / values[SCALE], prior, data),
            mask=data.get("mask"),
            sample_weight=data.get("sample_weight"),
            backend=self.options.backend,
        )
        scale = (data["y"] * solved.alpha).sum((1, 2)) / self.of_tasks(self.counts, numbers)
        return scale.clamp(min=LEAST_SCALE * values[SCALE]), solved.logdet

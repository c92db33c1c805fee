"""The likelihood at the best output scale, which has a closed form and so needs no search.

With A = s (K + r I) and N targets, it is best at s = yᵀ (K + r I)⁻¹ y / N. Searching only for the
rest takes about a quarter fewer steps.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike, Scaled
from fastvrf.covariances.built_in import is_built_in
from fastvrf.covariances.hyperparameters import NOISE, with_values
from fastvrf.engine.options import Options
from fastvrf.engine.selection import BACKENDS, select
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact import direct, gram
from fastvrf.ops.exact.optimize.likelihood import Likelihood
from fastvrf.ops.exact.optimize.starts import Guesses
from fastvrf.ops.solve import krr_solve_ex

SCALE = "scale"
LENGTHSCALE = "covariance.lengthscale"
LEAST_SCALE = 1e-10  # of the typical one; targets that are all 0 would ask for none


class ProfiledLikelihood(Likelihood):
    """The log marginal likelihood up to a constant. Values keep a typical scale until the end."""

    def __init__(
        self, covariance: CovarianceLike, tensors: Tensors, options: Options, learned: Sequence[str]
    ) -> None:
        super().__init__(covariance, tensors, options, log_prior=None)
        guesses = Guesses(self, learned)
        typical = guesses.typical()[SCALE]
        ratio = (self.start[NOISE] / self.start[SCALE]).nan_to_num(1, 1)
        self.start |= {SCALE: typical, NOISE: ratio * typical}
        self.least_scales = LEAST_SCALE * typical
        y = self.data["y"]
        self.data["y"] = y.where(guesses.real[..., None], 0)
        self.counts = (guesses.real.sum(1) * y.shape[2]).to(y.dtype).clamp(min=1)

    def _value(self, values: Tensors, numbers: Tensor) -> Tensor:
        return self._at_scale(*self._best_scale(values, numbers), numbers)

    def _at_scale(self, scale: Tensor, logdet: Tensor, numbers: Tensor) -> Tensor:
        counts = self.of_tasks(self.counts, numbers)
        return -0.5 * torch.add(counts * scale.log(), logdet, alpha=self.data["y"].shape[2])

    def completed(self, values: Tensors) -> Tensors:
        numbers = torch.arange(len(self.counts), device=self.counts.device)
        scales = []
        for group in self.groups(numbers):
            some = {path: self.of_tasks(value, group) for path, value in values.items()}
            scales.append(self._best_scale(some, group)[0])
        scale = torch.cat(scales)
        return values | {SCALE: scale, NOISE: values[NOISE] * (scale / values[SCALE])}

    def _best_scale(self, values: Tensors, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """s, and log det (K + r I), for the tasks of these numbers."""
        data = {name: self.of_tasks(tensor, numbers) for name, tensor in self.data.items()}
        assert isinstance(self.covariance, Scaled)
        unscaled = with_values(self.covariance.covariance, values, "covariance.")
        prior = gram.evaluate(unscaled, {"x": data["x"]}, self.options)
        solved = krr_solve_ex(
            prior,
            data["y"],
            values[NOISE] / values[SCALE],
            mask=data.get("mask"),
            sample_weight=data.get("sample_weight"),
            backend=self.options.backend,
        )
        return self._scale_of(data["y"], solved.alpha, numbers), solved.logdet

    def _scale_of(self, y: Tensor, alpha: Tensor, numbers: Tensor) -> Tensor:
        scale = (y * alpha).sum((1, 2)) / self.of_tasks(self.counts, numbers)
        return scale.clamp(min=self.of_tasks(self.least_scales, numbers))


class RadialLikelihood(ProfiledLikelihood):
    """The same without autograd, for the commonest model: a scaled RBF or Matérn, on a CPU."""

    def with_slopes(self, learned: Tensors, numbers: Tensor) -> tuple[Tensor, Tensors]:
        x, y = (self.of_tasks(self.data[name], numbers) for name in "xy")
        backend = BACKENDS[select(self.options.backend, x.device)]
        keep = torch.is_grad_enabled()
        part = cast(Any, self.covariance).covariance
        prior = direct.radial_gram(backend, part, x, learned[LENGTHSCALE], keep)
        assert isinstance(prior.values, Tensor)
        typical = self.of_tasks(self.start[SCALE], numbers)
        solution = backend.solve(prior.values, y, learned[NOISE] / typical, None, 0.0, keep)
        scale = self._scale_of(y, solution.alpha, numbers)
        found = self._at_scale(scale, solution.logdet, numbers)
        if not keep:
            return found, {}
        solution.alpha.mul_(scale.rsqrt().view(-1, 1, 1))
        twice = direct.twice_density_gradient(backend, solution)
        (by_logs,) = prior.pull_back(twice)
        by_lengths = by_logs.div_(learned[LENGTHSCALE]).mul_(0.5)
        return found, {LENGTHSCALE: by_lengths, NOISE: direct.traces(twice).div_(typical).mul_(0.5)}


def profiled(
    covariance: CovarianceLike, tensors: Tensors, options: Options, learned: Sequence[str]
) -> ProfiledLikelihood | None:
    """The likelihood without its scale, or None unless it and the noise are both learned."""
    if type(covariance) is not Scaled or SCALE not in learned or NOISE not in learned:
        return None
    part = covariance.covariance
    is_radial = is_built_in(part) and bool(part.PROFILES) and LENGTHSCALE in learned
    on_kernels = select(options.backend, tensors["x"].device) == "cpu"
    if is_radial and on_kernels and "mask" not in tensors:  # weights come with a mask
        return RadialLikelihood(covariance, tensors, options, learned)
    return ProfiledLikelihood(covariance, tensors, options, learned)

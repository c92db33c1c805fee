"""The likelihoods without autograd, for the commonest model: a scaled RBF or Matérn, on a CPU.

Both solve with K + r W⁻¹, where r is the noise variance over the scale s. A is s times that.
"""

from collections.abc import Collection
from typing import Any, cast

import torch
from torch import Tensor

from fastvrf.covariances.base import Scaled
from fastvrf.covariances.built_in import is_built_in
from fastvrf.covariances.hyperparameters import NOISE
from fastvrf.engine.call import Call
from fastvrf.engine.selection import BACKENDS, select
from fastvrf.engine.shapes import Tensors, cached_layout
from fastvrf.ops.exact import direct
from fastvrf.ops.exact.density import density, twice_density_gradient
from fastvrf.ops.exact.optimize.likelihood import Likelihood, LogPrior
from fastvrf.ops.exact.optimize.problem import Problem, of_tasks
from fastvrf.ops.exact.optimize.profiled import SCALE, ProfiledLikelihood
from fastvrf.ops.solve import solve

LENGTHSCALE = "covariance.lengthscale"


def is_radial(problem: Problem, learned: Collection[str]) -> bool:
    """Whether the likelihoods here can stand in for those that use autograd."""
    covariance = problem.covariance
    if type(covariance) is not Scaled or SCALE not in learned or LENGTHSCALE not in learned:
        return False
    part = covariance.covariance
    on_kernels = select(problem.options.backend, problem.data["x"].device) == "cpu"
    return is_built_in(part) and bool(part.PROFILES) and on_kernels


class RadialLikelihood(Likelihood):
    """The log marginal likelihood, with any log prior. Only the prior needs autograd."""

    def __init__(self, problem: Problem, log_prior: LogPrior | None) -> None:
        super().__init__(problem, log_prior)
        self.points = problem.point_counts()

    def _marginal(self, learned: Tensors, numbers: Tensor) -> tuple[Tensor, Tensors]:
        values = self._with_fixed(learned, numbers)
        system = _UnscaledSystem(self.problem, values, numbers)
        scale = values[SCALE]
        points = of_tasks(self.points, numbers)
        y = system.data["y"]
        alpha = system.solution.alpha / scale.view(-1, 1, 1)
        logdet = system.solution.logdet.addcmul(points, scale.log())
        found = density(y, system.data.get("mask"), alpha, logdet)
        if not torch.is_grad_enabled():
            return found, {}
        slopes = system.slopes(scale)
        # The gradient by log s at a fixed r, which moves the noise variance too.
        by_both = (system.fit() / scale).sub_(points, alpha=y.shape[2]).mul_(0.5)
        slopes[SCALE] = by_both.sub_(values[NOISE] * slopes[NOISE]).div_(scale)
        return found, slopes


class ProfiledRadialLikelihood(ProfiledLikelihood):
    """The likelihood at the best output scale."""

    def _marginal(self, learned: Tensors, numbers: Tensor) -> tuple[Tensor, Tensors]:
        system = _UnscaledSystem(self.problem, self._with_fixed(learned, numbers), numbers)
        scale = self._scale_of(system.fit(), numbers)
        found = self._at_scale(scale, system.solution.logdet, numbers)
        return found, system.slopes(scale) if torch.is_grad_enabled() else {}


class _UnscaledSystem:
    """K + r W⁻¹ for the tasks of these numbers, solved for their targets."""

    def __init__(self, problem: Problem, values: Tensors, numbers: Tensor) -> None:
        self.values = values
        self.data = problem.data_of(numbers)
        backend = BACKENDS["cpu"]
        keep = torch.is_grad_enabled()
        part = cast(Any, problem.covariance).covariance
        self.gram = direct.radial_gram(backend, part, self.data["x"], values[LENGTHSCALE], keep)
        assert isinstance(self.gram.values, Tensor)
        tensors = self.data | {"ridge": values[NOISE] / values[SCALE]}
        needs = ("factor",) if keep else ()
        call = Call(backend, problem.options, cached_layout(tensors), tensors, needs)
        self.solution = solve(call, self.gram.values)

    def fit(self) -> Tensor:
        """yᵀ (K + r W⁻¹)⁻¹ y."""
        return (self.data["y"] * self.solution.alpha).sum((1, 2))

    def slopes(self, scale: Tensor) -> Tensors:
        """The gradients by the lengthscale and noise of ``values``, if A has this scale."""
        factor = self.solution.factor
        assert factor is not None
        alpha = self.solution.alpha * scale.rsqrt().view(-1, 1, 1)
        twice = twice_density_gradient(BACKENDS["cpu"], factor, alpha, self.data.get("mask"))
        (by_logs,) = self.gram.pull_back(twice)
        by_ratio = direct.traces(twice, self.data.get("sample_weight"))
        return {
            LENGTHSCALE: by_logs.div_(self.values[LENGTHSCALE]).mul_(0.5),
            NOISE: by_ratio.div_(self.values[SCALE]).mul_(0.5),
        }

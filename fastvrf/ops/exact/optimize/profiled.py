"""The likelihood at the best output scale, which has a closed form and so needs no search.

With A = s (K + r I) and N targets, it is best at s = yᵀ (K + r I)⁻¹ y / N. Searching only for the
rest takes about a quarter fewer steps.
"""

import torch
from torch import Tensor

from fastvrf.covariances.base import Scaled
from fastvrf.covariances.hyperparameters import NOISE, with_values
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.optimize.likelihood import Likelihood
from fastvrf.ops.exact.optimize.problem import Problem, of_tasks
from fastvrf.ops.solve import krr_solve_ex

SCALE = "scale"
LEAST_SCALE = 1e-10  # of the typical one; targets that are all 0 would ask for none


class ProfiledLikelihood(Likelihood):
    """The log marginal likelihood up to a constant.

    It moves the problem's start to the typical scale, which values keep until the end.
    """

    def __init__(self, problem: Problem, typical_scale: Tensor) -> None:
        super().__init__(problem, log_prior=None)
        ratio = (problem.start[NOISE] / problem.start[SCALE]).nan_to_num(1, 1)
        problem.start |= {SCALE: typical_scale, NOISE: ratio * typical_scale}
        self.least_scales = LEAST_SCALE * typical_scale
        self.outputs = problem.data["y"].shape[2]
        self.counts = (problem.point_counts() * self.outputs).clamp(min=1)

    def _value(self, values: Tensors, numbers: Tensor) -> Tensor:
        return self._at_scale(*self._best_scale(values, numbers), numbers)

    def _at_scale(self, scale: Tensor, logdet: Tensor, numbers: Tensor) -> Tensor:
        counts = of_tasks(self.counts, numbers)
        return -0.5 * torch.add(counts * scale.log(), logdet, alpha=self.outputs)

    def completed(self, values: Tensors) -> Tensors:
        numbers = torch.arange(len(self.counts), device=self.counts.device)
        scales = []
        for group in self.groups(numbers):
            some = {path: of_tasks(value, group) for path, value in values.items()}
            scales.append(self._best_scale(some, group)[0])
        scale = torch.cat(scales)
        return values | {SCALE: scale, NOISE: values[NOISE] * (scale / values[SCALE])}

    def _best_scale(self, values: Tensors, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """s, and log det (K + r I), for the tasks of these numbers."""
        problem = self.problem
        data = problem.data_of(numbers)
        assert isinstance(problem.covariance, Scaled)
        unscaled = with_values(problem.covariance.covariance, values, "covariance.")
        prior = gram.evaluate(unscaled, {"x": data["x"]}, problem.options)
        solved = krr_solve_ex(
            prior,
            data["y"],
            values[NOISE] / values[SCALE],
            mask=data.get("mask"),
            sample_weight=data.get("sample_weight"),
            backend=problem.options.backend,
        )
        return self._scale_of((data["y"] * solved.alpha).sum((1, 2)), numbers), solved.logdet

    def _scale_of(self, fit: Tensor, numbers: Tensor) -> Tensor:
        """The best scale, from yᵀ (K + r I)⁻¹ y."""
        scale = fit / of_tasks(self.counts, numbers)
        return scale.clamp(min=of_tasks(self.least_scales, numbers))

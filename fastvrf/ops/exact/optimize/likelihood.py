"""The function that is maximized, for any covariance and on any backend."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.hyperparameters import NOISE, with_values
from fastvrf.engine.autograd import apply
from fastvrf.engine.chunking import chunk_length
from fastvrf.engine.selection import workspace_on
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.density import LOG_DENSITY
from fastvrf.ops.exact.optimize.problem import Problem, of_tasks

LogPrior = Callable[[CovarianceLike, Tensor], Tensor]
HELD = 8  # matrices of a gram's size that exist at once


class Likelihood:
    """The log marginal likelihood, with any log prior."""

    def __init__(self, problem: Problem, log_prior: LogPrior | None) -> None:
        self.problem = problem
        self.log_prior = log_prior

    def groups(self, numbers: Tensor) -> tuple[Tensor, ...]:
        """The tasks of these numbers, in groups that fit the workspace."""
        x = self.problem.data["x"]
        each = HELD * x.shape[1] ** 2 * x.itemsize
        size = chunk_length(room=workspace_on(x.device), each=each)
        return (numbers,) if len(numbers) <= size else numbers.split(size)

    def with_slopes(self, learned: Tensors, numbers: Tensor) -> tuple[Tensor, Tensors]:
        """The value for each task of these numbers and, in grad mode, its gradients."""
        found, slopes = self._marginal(learned, numbers)
        if self.log_prior is None:
            return found, slopes
        prior, pulls = self._prior(self.log_prior, learned, numbers)
        return found + prior, slopes | {path: slopes[path] + pulls[path] for path in pulls}

    def completed(self, values: Tensors) -> Tensors:
        """The hyperparameters that these values of all tasks stand for."""
        return values

    def _marginal(self, learned: Tensors, numbers: Tensor) -> tuple[Tensor, Tensors]:
        """``with_slopes`` without the prior."""
        leaves = {path: value.detach().requires_grad_() for path, value in learned.items()}
        found = self._value(self._with_fixed(leaves, numbers), numbers)
        return found.detach(), _gradients(found, leaves)

    def _with_fixed(self, learned: Tensors, numbers: Tensor) -> Tensors:
        """All values of these tasks."""
        start = self.problem.start
        fixed = (path for path in start if path not in learned)
        return learned | {path: of_tasks(start[path], numbers) for path in fixed}

    def _value(self, values: Tensors, numbers: Tensor) -> Tensor:
        """The log marginal likelihood of each task of these numbers, which ``values`` holds."""
        options = self.problem.options
        data = self.problem.data_of(numbers)
        covariance = with_values(self.problem.covariance, values)
        prior = gram.evaluate(covariance, {"x": data.pop("x")}, options)
        return apply(LOG_DENSITY, data | {"gram": prior, "ridge": values[NOISE]}, options)[0]

    def _prior(
        self, log_prior: LogPrior, learned: Tensors, numbers: Tensor
    ) -> tuple[Tensor, Tensors]:
        """The log prior of these tasks and, in grad mode, the gradients that it has."""
        problem = self.problem
        leaves = {path: value.detach().requires_grad_() for path, value in learned.items()}
        values = {path: self._for_prior(path, leaf, numbers) for path, leaf in leaves.items()}
        found = log_prior(*problem.as_given(problem.start | values))
        if not isinstance(found, Tensor) or found.shape != problem.tasks:
            what = f"shape {list(found.shape)}" if isinstance(found, Tensor) else repr(found)
            raise ValueError(
                f"log_prior returned {what}; it must return a tensor of one value for each task, "
                f"of shape {list(problem.tasks)}"
            )
        found = of_tasks(found.flatten(), numbers)
        return found.detach(), _gradients(found, leaves)

    def _for_prior(self, path: str, value: Tensor, numbers: Tensor) -> Tensor:
        """This value for all tasks, since a prior may hold tensors for each.

        A distribution raises for one value that it cannot have. So the other tasks get their
        starts, and a value that is 0 or that bad data have made NaN is replaced by 1.
        """
        start = self.problem.start[path]
        whole = value if value.shape == start.shape else start.index_copy(0, numbers, value)
        given = whole.detach().to(self.problem.given_dtype).numpy(force=True)
        is_possible = np.isfinite(given) & ((given != 0) | self.problem.fields[path].unit.signed)
        if is_possible.all():
            return whole
        return whole.where(torch.from_numpy(is_possible).to(whole.device), 1)


def _gradients(found: Tensor, leaves: Tensors) -> Tensors:
    """Each task's gradients by those leaves on which it depends; none outside grad mode."""
    if not (torch.is_grad_enabled() and found.requires_grad):
        return {}
    ones = torch.ones_like(found)
    slopes = torch.autograd.grad(found, [*leaves.values()], ones, allow_unused=True)
    return {path: slope for path, slope in zip(leaves, slopes, strict=True) if slope is not None}

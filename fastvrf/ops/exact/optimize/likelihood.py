"""The function that is maximized, on tasks that lie along one axis."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.copies import custom_parts
from fastvrf.covariances.hyperparameters import NOISE, hyperparameters, with_values
from fastvrf.engine.autograd import apply
from fastvrf.engine.chunking import chunk_length
from fastvrf.engine.options import Options
from fastvrf.engine.selection import workspace_on
from fastvrf.engine.shapes import INPUTS, Tensors, in_dtype
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.density import LOG_DENSITY
from fastvrf.ops.exact.posterior import GaussianProcess, condition_on_copies
from fastvrf.ops.exact.widening import covariance_in_float64

LogPrior = Callable[[CovarianceLike, Tensor], Tensor]
HELD = 8  # matrices of a gram's size that exist at once


class Likelihood:
    """The log marginal likelihood, with any log prior. It is in float64 wherever that can be.

    Values are dictionaries of hyperparameters by their paths, with one axis of tasks.
    """

    def __init__(
        self,
        covariance: CovarianceLike,
        tensors: Tensors,
        options: Options,
        log_prior: LogPrior | None,
    ) -> None:
        x = tensors["x"]
        self.given = covariance
        self.given_dtype = x.dtype
        self.options = options._replace(check=False)
        self.log_prior = log_prior
        self.tasks = tuple(gram.layout_with(covariance, tensors).batch)
        _require_no_hidden_tasks(covariance, x, options)
        wide = covariance if x.dtype == torch.float64 else None
        if wide is None and not x.is_mps:
            wide = covariance_in_float64(covariance, x, options)
        self.covariance = wide or covariance
        self.tensors = tensors if wide is None else in_dtype(tensors, torch.float64)
        self.data = {name: self._flat(t, len(INPUTS[name])) for name, t in self.tensors.items()}
        self.fields = hyperparameters(covariance, self.data.pop("ridge").view(self.tasks))
        self.start = {path: self._flat(f.value, f.dims) for path, f in self.fields.items()}
        self.start = {path: value.clone() for path, value in self.start.items()}

    def groups(self, numbers: Tensor) -> tuple[Tensor, ...]:
        """The tasks of these numbers, in groups that fit the workspace."""
        x = self.data["x"]
        each = HELD * x.shape[1] ** 2 * x.itemsize
        return numbers.split(chunk_length(room=workspace_on(x.device), each=each))

    def with_slopes(self, learned: Tensors, numbers: Tensor) -> tuple[Tensor, Tensors]:
        """The value for each task of these numbers and, in grad mode, its gradients."""
        leaves = {path: value.requires_grad_() for path, value in learned.items()}
        found = self._value(self._with_fixed(leaves, numbers), numbers)
        if self.log_prior is not None:
            found = found + self._prior(self.log_prior, leaves, numbers)
        if not torch.is_grad_enabled():
            return found, {}
        slopes = torch.autograd.grad(found, [*leaves.values()], torch.ones_like(found))
        return found, dict(zip(leaves, slopes, strict=True))

    def _with_fixed(self, learned: Tensors, numbers: Tensor) -> Tensors:
        """All values of these tasks."""
        fixed = (path for path in self.start if path not in learned)
        return learned | {path: self.of_tasks(self.start[path], numbers) for path in fixed}

    def _value(self, values: Tensors, numbers: Tensor) -> Tensor:
        """The log marginal likelihood of each task of these numbers, which ``values`` holds."""
        data = {name: self.of_tasks(tensor, numbers) for name, tensor in self.data.items()}
        covariance = with_values(self.covariance, values)
        prior = gram.evaluate(covariance, {"x": data.pop("x")}, self.options)
        return apply(LOG_DENSITY, data | {"gram": prior, "ridge": values[NOISE]}, self.options)[0]

    def completed(self, values: Tensors) -> Tensors:
        """The hyperparameters that these values of all tasks stand for."""
        return values

    def as_given(self, values: Tensors) -> tuple[CovarianceLike, Tensor]:
        """The covariance and the noise variance of all tasks, in the user's shape and dtype."""
        shaped = in_dtype(self._shaped(values), self.given_dtype)
        return with_values(self.given, shaped), shaped[NOISE]

    def posterior(self, values: Tensors) -> GaussianProcess:
        """The posterior of all tasks, in the dtype of the search. One that fails is NaN."""
        shaped = self._shaped(values)
        tensors = self.tensors | {"ridge": shaped[NOISE]}
        # A search in float32 may end at the very edge of what float32 can factor.
        options = self.options._replace(jitter=0.0 if tensors["x"].itemsize == 8 else 1e-6)
        return condition_on_copies(with_values(self.covariance, shaped), tensors, options)

    def of_tasks(self, tensor: Tensor, numbers: Tensor) -> Tensor:
        """The part of these tasks, which are in order."""
        return tensor if len(numbers) == len(tensor) else tensor[numbers]

    def _shaped(self, values: Tensors) -> Tensors:
        return {path: v.reshape((*self.tasks, *v.shape[1:])) for path, v in values.items()}

    def _prior(self, log_prior: LogPrior, learned: Tensors, numbers: Tensor) -> Tensor:
        """The log prior of these tasks. It is given all, since it may hold tensors for each.

        A distribution raises for one value that it cannot have. So the other tasks get their
        starts, and a value that is 0 or that bad data have made NaN is replaced by 1.
        """
        values = dict(self.start)
        for path, value in learned.items():
            whole = values[path].index_copy(0, numbers, value)
            is_possible = (whole != 0) | self.fields[path].unit.signed
            values[path] = whole.where(is_possible & whole.to(self.given_dtype).isfinite(), 1)
        found = log_prior(*self.as_given(values))
        if not isinstance(found, Tensor) or found.shape != self.tasks:
            what = f"shape {list(found.shape)}" if isinstance(found, Tensor) else repr(found)
            raise ValueError(
                f"log_prior returned {what}; it must return a tensor of one value for each task, "
                f"of shape {list(self.tasks)}"
            )
        return self.of_tasks(found.flatten(), numbers)

    def _flat(self, tensor: Tensor, dims: int) -> Tensor:
        """A tensor with ``dims`` dimensions after its tasks, with one axis for all tasks."""
        own = tensor.shape[tensor.dim() - dims :]
        return tensor.expand((*self.tasks, *own)).reshape((math.prod(self.tasks), *own))


def _require_no_hidden_tasks(covariance: CovarianceLike, x: Tensor, options: Options) -> None:
    for part in custom_parts(covariance):
        if gram.evaluate(part, {"x": x.flatten(0, -2)[:2]}, options).dim() > 2:
            raise ValueError(
                "a kernel function of your own has task dimensions; gp_optimize needs it to be "
                "the same for all tasks"
            )

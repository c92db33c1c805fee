"""The data and the hyperparameters of a search, with all tasks along one axis."""

import math

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.copies import custom_parts
from fastvrf.covariances.hyperparameters import NOISE, hyperparameters, with_values
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import INPUTS, Tensors, in_dtype
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.posterior import GaussianProcess, condition_on_copies
from fastvrf.ops.exact.widening import covariance_in_float64


class Problem:
    """The arguments of ``gp_optimize``, in float64 wherever that can be, and with padding at 0.

    Values are dictionaries of hyperparameters by their paths, with one axis of tasks.
    """

    def __init__(self, covariance: CovarianceLike, tensors: Tensors, options: Options) -> None:
        x = tensors["x"]
        self.given = covariance
        self.given_dtype = x.dtype
        self.options = options._replace(check=False)
        self.tasks = tuple(gram.layout_with(covariance, tensors).batch)
        _require_no_hidden_tasks(covariance, x, options)
        wide = covariance if x.dtype == torch.float64 else None
        if wide is None and not x.is_mps:
            wide = covariance_in_float64(covariance, x, options)
        self.covariance = wide or covariance
        self.tensors = tensors if wide is None else in_dtype(tensors, torch.float64)
        self.data = {name: self._flat(t, len(INPUTS[name])) for name, t in self.tensors.items()}
        if "mask" in self.data:
            self.data["y"] = self.data["y"].where(self.data["mask"][..., None], 0)
        self.fields = hyperparameters(covariance, self.data.pop("ridge").view(self.tasks))
        self.start = {path: self._flat(f.value, f.dims) for path, f in self.fields.items()}
        self.start = {path: value.clone() for path, value in self.start.items()}

    def data_of(self, numbers: Tensor) -> Tensors:
        """The data of the tasks of these numbers."""
        return {name: of_tasks(tensor, numbers) for name, tensor in self.data.items()}

    def point_counts(self) -> Tensor:
        """The number of real points in each task, in the dtype of the search."""
        y = self.data["y"]
        if "mask" in self.data:
            return self.data["mask"].sum(1, dtype=y.dtype)
        return y.new_full(y.shape[:1], y.shape[1])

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

    def _shaped(self, values: Tensors) -> Tensors:
        return {path: v.reshape((*self.tasks, *v.shape[1:])) for path, v in values.items()}

    def _flat(self, tensor: Tensor, dims: int) -> Tensor:
        """A tensor with ``dims`` dimensions after its tasks, with one axis for all tasks."""
        own = tensor.shape[tensor.dim() - dims :]
        return tensor.expand((*self.tasks, *own)).reshape((math.prod(self.tasks), *own))


def of_tasks(tensor: Tensor, numbers: Tensor) -> Tensor:
    """The part of the tasks of these numbers, which are in order."""
    return tensor if numbers.shape[0] == tensor.shape[0] else tensor[numbers]


def _require_no_hidden_tasks(covariance: CovarianceLike, x: Tensor, options: Options) -> None:
    for part in custom_parts(covariance):
        if gram.evaluate(part, {"x": x.flatten(0, -2)[:2]}, options).dim() > 2:
            raise ValueError(
                "a kernel function of your own has task dimensions; gp_optimize needs it to be "
                "the same for all tasks"
            )

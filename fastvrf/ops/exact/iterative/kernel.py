"""A covariance that computes in one dtype, for all its tasks or for one of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike, diagonal
from fastvrf.covariances.copies import custom_parts, with_custom_parts, with_parameters
from fastvrf.engine.options import Options
from fastvrf.ops.exact import gram, matmul
from fastvrf.ops.exact.widening import covariance_in_float64

Index = tuple[int | slice, ...]  # of one task; a slice stands for tasks that share it


@dataclass(frozen=True, eq=False)
class Kernel:
    """Grams and their products in ``dtype``, whatever dtype the points have."""

    covariance: CovarianceLike
    dtype: torch.dtype
    options: Options

    def gram(self, x: Tensor, x2: Tensor | None = None) -> Tensor:
        """k(x, x2)."""
        return gram.evaluate(self.covariance, self._tensors(x=x, x2=x2), self.options)

    def times(self, x: Tensor, values: Tensor, x2: Tensor | None = None) -> Tensor:
        """k(x, x2) values in float64. No row of x affects another's result."""
        covariance = with_custom_parts(self.covariance, _Transposed)
        tensors = self._tensors(x=x, x2=x2, values=values)
        return matmul.multiply(covariance, tensors, self.options).double()

    def variances(self, x: Tensor, task_dims: int = 0) -> Tensor:
        """k(x, x) for each point, in float64."""
        return gram.evaluate_diagonal(self.covariance, x.to(self.dtype), task_dims).double()

    def precise(self, x: Tensor) -> "Kernel":
        """This kernel in float64, unless a user's function refuses that at these points."""
        if self.dtype == torch.float64:
            return self
        covariance = covariance_in_float64(self.covariance, x, self.options)
        return self if covariance is None else Kernel(covariance, torch.float64, self.options)

    def quick(self) -> "Kernel":
        """This kernel in float32, unless it has a user's function that was given float64."""
        if self.dtype == torch.float32 or custom_parts(self.covariance):
            return self
        covariance = with_parameters(self.covariance, lambda tensor, dims: tensor.float())
        return Kernel(covariance, torch.float32, self.options)

    def task(self, index: Index, x: Tensor) -> "Kernel":
        """The kernel of the task with this index and these points."""

        def custom(part: CovarianceLike) -> CovarianceLike:
            tasks = replace(self, covariance=part).gram(x[:2]).shape[:-2]
            return _OneTask(part, _places(index, tasks)) if tasks else part

        covariance = with_parameters(self.covariance, partial(of_task, index))
        return replace(self, covariance=with_custom_parts(covariance, custom))

    def _tensors(self, **tensors: Tensor | None) -> dict[str, Tensor]:
        return {name: each.to(self.dtype) for name, each in tensors.items() if each is not None}


def of_task(index: Index, tensor: Tensor, dims: int) -> Tensor:
    """One task's part of a tensor that has ``dims`` dimensions after its tasks, which broadcast."""
    return tensor[_places(index, tensor.shape[: max(tensor.dim() - dims, 0)])]


def _places(index: Index, tasks: Sequence[int]) -> Index:
    """The index among tasks of this shape, which broadcasts to that of all tasks."""
    last = index[len(index) - len(tasks) :]
    return tuple(0 if size == 1 else place for size, place in zip(tasks, last, strict=True))


@dataclass(frozen=True, eq=False)
class _Transposed:
    """A user's function with its two sets exchanged, since it may center on the first."""

    covariance: CovarianceLike

    def __call__(self, x: Tensor, x2: Tensor) -> Tensor:
        return self.covariance(x2, x).mT


@dataclass(frozen=True, eq=False)
class _OneTask:
    """One task of a user's function that has tasks of its own, and can only compute them all."""

    covariance: CovarianceLike
    index: Index

    def __call__(self, x: Tensor, x2: Tensor) -> Tensor:
        first = self._apart(x)
        grams = self.covariance(first, first if x2 is x else self._apart(x2))
        return grams[..., *self.index, :, :]

    def diagonal(self, x: Tensor) -> Tensor:
        variances = diagonal(self.covariance, self._apart(x))  # which may be the same for all
        return variances[..., *_places(self.index, variances.shape[x.dim() - 2 : -1]), :]

    def _apart(self, points: Tensor) -> Tensor:
        """The points, with any tasks of theirs moved before those of the function."""
        return points[..., *[None] * len(self.index), :, :]

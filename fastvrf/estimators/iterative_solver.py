"""The exact Gaussian process on more points than can be factored, by conjugate gradients."""

from collections.abc import Callable
from contextlib import suppress
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fastvrf import gp_fit, gram_matmul
from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.limits import suits_iteration
from fastvrf.estimators.neighbors import nearest_neighbors
from fastvrf.estimators.record import ModelRecord, with_prefix
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.solver import Prediction, Solver
from fastvrf.estimators.support_set import SupportSet

HELD_OUT = 2048  # points, one row of each
NEIGHBORS = 192  # of a query, on which its variance is conditioned
NEIGHBORHOODS = 128  # at a time, which bounds the memory of their grams
# The residuals that are allowed, as shares of the error that neighbors alone would make.
RESIDUAL = 0.03
RESIDUAL_WITHOUT = 0.08  # without the sample, which only calibrates
ITERATIVE_PREFIX = "iterative."  # of its tensors in a record


class IterativeSolver(Solver):
    """Solves for all rows, and once more without a sample of them, on which it is validated.

    Attributes:
        alphas: the two solutions, ``[2, n, C]``: without the sample, and with it.
    """

    hyperparameters: Hyperparameters
    validation_scheme = "held-out sample"

    def __init__(
        self, support: SupportSet, hyperparameters: Hyperparameters, alphas: Tensor
    ) -> None:
        self.support = support
        self.hyperparameters = hyperparameters
        self.alphas = alphas
        self.kernel = hyperparameters.kernel_function()
        self.scaling = hyperparameters.scaling_for(support)
        self.points = self.scaling(support.points)
        self.prior_mean = support.prior_mean
        keys = torch.from_numpy(np.random.default_rng(0).random(len(support)))  # they never change
        self.is_held = torch.zeros(len(support), dtype=torch.bool)
        self.is_held[keys.argsort()[:HELD_OUT]] = True
        self.is_held &= support.can_leave_out
        self.weights_without = support.weights * (1 - self.is_held / support.copies)

    @classmethod
    def fit(
        cls, support: SupportSet, hyperparameters: Hyperparameters, start: Tensor | None = None
    ) -> Self:
        """Solve both systems, from the ``alphas`` of a start. It may raise ``LinAlgError``."""
        zeros = support.weights.new_zeros(2, len(support), len(support.prior_mean))
        solver = cls(support, hyperparameters, zeros if start is None else start)
        error = solver._error_of_neighbors()
        without = solver._solved(solver.weights_without, solver.alphas[0], RESIDUAL_WITHOUT * error)
        whole = solver._solved(
            support.weights, without if start is None else start[1], RESIDUAL * error
        )
        solver.alphas = torch.stack([without, whole])
        return solver

    def predict(self, query: Tensor) -> Prediction:
        latent_variance = self._by_neighbors(self.scaling(query), self.support.weights).variance
        return Prediction(self.mean(query), latent_variance + self.hyperparameters.ridge)

    def mean(self, query: Tensor) -> Tensor:
        return self._means(self.scaling(query), self.alphas[1])

    def hold_out(self) -> Prediction:
        """Predict the sample's rows from all the others."""
        held = self.points[self.is_held]
        mean = self.support.targets.clone()
        variance = self.hyperparameters.ridge / self.support.row_weights
        mean[self.is_held] = self._means(held, self.alphas[0])
        variance[self.is_held] += self._by_neighbors(held, self.weights_without).variance
        return Prediction(mean, variance)

    def validated(self) -> Tensor:
        return self.is_held

    def keep_means_only(self) -> None:
        """Do nothing, since it holds no factor."""

    def scaled(self, features: Tensor) -> Tensor:
        return self.scaling(features)

    def extended(
        self, more: SupportSet, class_numbers: Tensor | None, fit: Callable[[SupportSet], Solver]
    ) -> Solver:
        """Iterate on from the present solutions, unless the rows bring new features or too many."""
        both = self.support.renumbered(class_numbers).appended(more)
        if suits_iteration(both) and both.points.shape[1] == self.points.shape[1]:
            start = self.alphas.new_zeros(2, len(both), len(both.prior_mean))
            outputs = slice(None) if class_numbers is None else class_numbers
            start[:, : len(self.support), outputs] = self.alphas
            with suppress(torch.linalg.LinAlgError):
                return self.fit(both, self.hyperparameters, start)
        return super().extended(more, class_numbers, fit)

    def to_record(self) -> ModelRecord:
        own = ModelRecord(tensors=with_prefix(ITERATIVE_PREFIX, {"alphas": self.alphas}))
        return self.hyperparameters.to_record() | self.support.to_record() | own

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> Self:
        alphas = record.tensors_under(ITERATIVE_PREFIX)["alphas"]
        support = SupportSet.from_record(record)
        if alphas.shape != (2, len(support), len(support.prior_mean)):
            raise ValueError("the solutions are not those of the examples")
        return cls(support, Hyperparameters.from_record(record), alphas)

    def _means(self, scaled: Tensor, alpha: Tensor) -> Tensor:
        return self.prior_mean + gram_matmul(self.kernel, scaled, alpha, self.points)

    def _solved(self, weights: Tensor, start: Tensor, tolerance: Tensor) -> Tensor:
        """α at these weights, from ``start``, to a relative residual for each output."""
        rows = weights > 0
        x, weights, alpha = self.points[rows], weights[rows], start[rows]
        ridge = self.hyperparameters.ridge
        y = self.support.targets[rows] - self.prior_mean
        residual = y
        if alpha.any():  # a product with the gram costs as much as an iteration
            residual = y - gram_matmul(self.kernel, x, alpha) - ridge * alpha / weights[:, None]
        allowed = tolerance * y.norm(dim=0)
        unsolved = residual.norm(dim=0) > allowed
        if unsolved.any():
            residual = residual[:, unsolved]
            gain = float((allowed[unsolved] / residual.norm(dim=0)).min().clamp(min=1e-8))
            step = gp_fit(
                self.kernel,
                x,
                residual,
                ridge,
                sample_weight=weights,
                solver="cg",
                tolerance=gain,
            )
            alpha[:, unsolved] += step._alpha
        return torch.zeros_like(start).index_put_((rows,), alpha)

    def _error_of_neighbors(self) -> Tensor:
        """The error of some held-out points' neighbors, over the targets' size, for all outputs."""
        rows = self.is_held.nonzero()[:, 0]
        rows = rows[:: 1 + len(rows) // (2 * NEIGHBORHOODS)]
        y = self.support.standardized_targets
        weights = self.support.weights.masked_fill(self.is_held, 0)
        mean = self._by_neighbors(self.points[rows], weights).mean * self.support.target_factors
        return (mean - y[rows]).square().mean().sqrt().nan_to_num(0).clamp(1e-4, 0.3)

    def _by_neighbors(self, scaled: Tensor, weights: Tensor) -> Prediction:
        """Each query's centered mean and latent variance, given only its nearest points."""
        y = self.support.targets - self.prior_mean
        ridge = self.hyperparameters.ridge
        means = scaled.new_empty(len(scaled), y.shape[1])
        variances = scaled.new_empty(len(scaled))
        for start in range(0, len(scaled), NEIGHBORHOODS):
            rows = slice(start, start + NEIGHBORHOODS)
            _, near = nearest_neighbors(scaled[rows], self.points, min(NEIGHBORS, len(y)))
            local = gp_fit(
                self.kernel, self.points[near], y[near], ridge, sample_weight=weights[near]
            )
            mean, variance = local.predict(scaled[rows, None])
            assert variance is not None
            means[rows] = mean[:, 0]
            variances[rows] = variance[:, 0]
        return Prediction(means, variances)

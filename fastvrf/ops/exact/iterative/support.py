"""The systems A = k(x, x) + diag(noise) of a batch of tasks, which are solved one at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from fastvrf.ops.exact.conditioned import noise_of, with_finite_noise
from fastvrf.ops.exact.iterative.conjugate_gradients import Report, Solution, Solver
from fastvrf.ops.exact.iterative.kernel import Index, Kernel, of_task
from fastvrf.ops.exact.iterative.progress import LateProgress
from fastvrf.ops.exact.iterative.team import Team

COLUMNS = 256  # that iterate as one block


@dataclass(frozen=True, eq=False)
class Support:
    """The points and their noise, with any tasks before the dimensions that are named here."""

    kernel: Kernel  # in the dtype that was given
    x: Tensor  # [n, d], with the masked points on a real one
    ridge: Tensor  # [], the noise variance at weight 1
    weights: Tensor  # [n], positive
    mask: Tensor | None
    tolerance: float

    @cached_property
    def precise(self) -> Kernel:
        return self.kernel.precise(self.x)

    @property
    def noise(self) -> Tensor:
        """Each point's noise variance, in float64."""
        system = {"ridge": self.ridge.double(), "sample_weight": self.weights.double()}
        return noise_of(system["ridge"], with_finite_noise(system)[0], self.x)

    def real_rows(self, rows: Tensor) -> Tensor:
        """``[..., n, k]`` in float64, with zeros in the rows of masked points."""
        return (rows if self.mask is None else rows.where(self.mask[..., None], 0)).double()

    def times(self, values: Tensor) -> Tensor:
        """A values, differentiably, where both have zeros in the masked rows."""
        product = self.precise.times(self.x, values) + self.noise[..., None] * values
        return self.real_rows(product)

    def tasks_with(self, matrix: Tensor) -> tuple[int, ...]:
        """The tasks of the systems and of this matrix together."""
        return tuple(torch.broadcast_shapes(self._tasks, matrix.shape[:-2]))

    def each(self, tasks: Sequence[int]) -> Iterator[tuple[Index, Tensor | slice, "Support"]]:
        """For each system: its place among these tasks, its real rows, and the support of those."""
        sizes = (1,) * (len(tasks) - len(self._tasks)) + self._tasks
        if math.prod(tasks) == 0:
            return
        axes: list[Sequence[int | slice]] = [[slice(None)] if s == 1 else range(s) for s in sizes]
        for index in itertools.product(*axes):
            rows: Tensor | slice = slice(None)
            if self.mask is not None:
                rows = of_task(index, self.mask, 1).nonzero()[:, 0]
            x = of_task(index, self.x, 2)[rows]
            ridge = of_task(index, self.ridge, 0)
            weights = of_task(index, self.weights, 1)[rows]
            kernel = self.kernel.task(index, x)
            yield index, rows, Support(kernel, x, ridge, weights, None, self.tolerance)

    def solver(self, team: Team) -> Solver:
        """The solver of a support that is one task."""
        return Solver(self.kernel, self.x, self.noise, team)

    @torch.no_grad()
    def solve(
        self, y: Tensor, team: Team, start: Tensor | None = None, error: float | None = None
    ) -> Solution:
        """A⁻¹ y, without derivatives. Tasks that share their system become its columns.

        It iterates from ``start`` or 0 until the residual is within the tolerance. With ``error``
        it goes on, if it can, until the solution itself errs by at most that share.
        """
        tasks = self.tasks_with(y)
        y = y.expand(*tasks, -1, -1)
        alpha = y.new_zeros(y.shape, dtype=torch.float64)
        if start is not None:
            alpha.copy_(start)
        residual = alpha.new_zeros(*tasks, y.shape[-1])
        iterations = torch.zeros_like(residual, dtype=torch.int64)
        with LateProgress("conjugate gradients", shown=team.rank == 0) as progress:

            def show(done: float, residual: float) -> None:
                progress.report(done, lambda: f"residual {residual:.1e}")

            for number, (index, rows, task) in enumerate(self.each(tasks)):
                if len(task.x) == 0 or y.shape[-1] == 0:
                    continue
                report = partial(_report_part, show, number, math.prod(self._tasks))
                given = (each[index][..., rows, :].double() for each in (y, alpha))
                solved = task._by_columns(team, error, report, *given)
                alpha[index][..., rows, :] = solved.alpha
                residual[index] = solved.residual
                iterations[index] = solved.iterations
        return Solution(alpha, residual, iterations)

    def accepted(self, solution: Solution, missed: Tensor) -> Tensor:
        """The solution's α, with NaN in the ``missed`` columns. With ``check``, those raise."""
        if self.kernel.options.check and missed.any():
            *index, _ = column = tuple(map(int, np.argwhere(missed.cpu().numpy())[0]))
            task = f"task {index[0] if len(index) == 1 else tuple(index)}" if index else "the task"
            raise torch.linalg.LinAlgError(
                f"conjugate gradients cannot solve {task} to the tolerance {self.tolerance:g}: its "
                f"residual is {solution.residual[column]:.2g} after {solution.iterations[column]} "
                "iterations. Look for NaN or infinity in its inputs, and for a kernel function "
                "that is not positive definite; otherwise raise noise_variance or tolerance. "
                "With check=False a failed task gives NaN instead."
            )
        return solution.alpha.masked_fill(missed[..., None, :], torch.nan)

    @cached_property
    def _tasks(self) -> tuple[int, ...]:
        """The tasks that have a system of their own. A user's function shows its own in a gram."""
        of_kernel = self.kernel.gram(self.x[..., :2, :]).shape[:-2]
        of_mask = () if self.mask is None else self.mask.shape[:-1]
        return tuple(torch.broadcast_shapes(of_kernel, self.noise.shape[:-1], of_mask))

    def _by_columns(
        self, team: Team, error: float | None, report: Report, y: Tensor, start: Tensor
    ) -> Solution:
        """Solve one system for the columns of all tasks of y, a block at a time."""
        *tasks, n, outputs = y.shape
        blocks, starts = (each.movedim(-2, 0).flatten(1).split(COLUMNS, 1) for each in (y, start))
        solver = self.solver(team)
        parts = []
        for number, (block, first) in enumerate(zip(blocks, starts, strict=True)):
            of_block = partial(_report_part, report, number, len(blocks))
            parts.append(solver.solve(block, first, self.tolerance, error, of_block))
        alpha, residual, iterations = (torch.cat(each, -1) for each in zip(*parts, strict=True))
        alpha = alpha.reshape(n, *tasks, outputs).movedim(0, -2)
        return Solution(alpha, residual.view(*tasks, outputs), iterations.view(*tasks, outputs))


def _report_part(report: Report, part: int, parts: int, done: float, residual: float) -> None:
    """Report on one of several parts of the work."""
    report((part + done) / parts, residual)

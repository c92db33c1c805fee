"""Which solver a support set gets, and which one a record holds."""

from contextlib import suppress

import torch
from torch import Tensor

from fastvrf.estimators.averaged_solver import AVERAGED_PREFIX, AveragedSolver
from fastvrf.estimators.candidates import fit_average, suits_average
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.head_solver import HeadSolver
from fastvrf.estimators.hyperparameters import FixedHyperparameters
from fastvrf.estimators.iterative_solver import ITERATIVE_PREFIX, IterativeSolver
from fastvrf.estimators.limits import MAX_EXACT, suits_iteration
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.search import best_single_process
from fastvrf.estimators.solver import Solver
from fastvrf.estimators.sparse_solver import SPARSE_PREFIX, SparseSolver
from fastvrf.estimators.support_set import SupportSet

_BY_PREFIX: dict[str, type[Solver]] = {
    AVERAGED_PREFIX: AveragedSolver,
    ITERATIVE_PREFIX: IterativeSolver,
    SPARSE_PREFIX: SparseSolver,
}


def fit_solver(
    support: SupportSet, head: RunHead | None, fixed: FixedHyperparameters, groups: Tensor
) -> Solver:
    """Use the run's head if there is one. Else tune Gaussian processes, exact while that fits.

    Features with one number in ``groups`` come from one column.
    """
    if head is not None:
        return HeadSolver(support, head)
    if len(support) <= MAX_EXACT and suits_average(support, fixed, groups):
        return fit_average(support, fixed, groups)
    hyperparameters = best_single_process(support, fixed, groups)
    if len(support) <= MAX_EXACT:
        return ExactSolver(support, hyperparameters)
    if suits_iteration(support):
        with suppress(torch.linalg.LinAlgError):  # almost no noise: inducing points do well then
            return IterativeSolver.fit(support, hyperparameters)
    return SparseSolver(support, hyperparameters)


def restore_solver(record: ModelRecord, head: RunHead | None) -> Solver:
    """The solver whose ``to_record`` gave its part of this record."""
    if head is not None:
        return HeadSolver.from_record(record, head)
    for prefix, kind in _BY_PREFIX.items():
        if record.tensors_under(prefix):
            return kind.from_record(record, head)
    return ExactSolver.from_record(record, head)

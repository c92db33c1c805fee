"""Which solver a support set gets, and which one a record holds."""

from torch import Tensor

from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.grid_search import choose_hyperparameters
from fastvrf.estimators.head_solver import HeadSolver
from fastvrf.estimators.hyperparameters import FixedHyperparameters
from fastvrf.estimators.limits import MAX_EXACT
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.solver import Solver
from fastvrf.estimators.sparse_solver import SPARSE_PREFIX, SparseSolver
from fastvrf.estimators.support_set import SupportSet


def fit_solver(
    support: SupportSet, head: RunHead | None, fixed: FixedHyperparameters, groups: Tensor | None
) -> Solver:
    """Use the run's head if there is one. Else tune a Gaussian process, exact while that fits."""
    if head is not None:
        return HeadSolver(support, head)
    hyperparameters = choose_hyperparameters(support, fixed, groups)
    if len(support) <= MAX_EXACT:
        return ExactSolver(support, hyperparameters)
    return SparseSolver(support, hyperparameters)


def restore_solver(record: ModelRecord, head: RunHead | None) -> Solver:
    """The solver whose ``to_record`` gave its part of this record."""
    if head is not None:
        return HeadSolver.from_record(record, head)
    if record.tensors_under(SPARSE_PREFIX):
        return SparseSolver.from_record(record, head)
    return ExactSolver.from_record(record, head)

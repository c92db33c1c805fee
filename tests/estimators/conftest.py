import pytest

from tests.data.fixtures import *  # noqa: F403
from tests.estimators.fixtures import *  # noqa: F403

pytest.importorskip("sklearn")
pytest.importorskip("pandas")


@pytest.fixture
def small_limits(monkeypatch):
    """So that a few hundred rows are many."""
    monkeypatch.setattr("fastvrf.estimators.solver_choice.MAX_EXACT", 200)
    monkeypatch.setattr("fastvrf.estimators.limits.MAX_ITERATIVE", 200)
    monkeypatch.setattr("fastvrf.estimators.samples.SEARCHED", 100)
    for name, value in {"INDUCING": 80, "MOST_INDUCING": 160, "SAMPLED": 150}.items():
        monkeypatch.setattr(f"fastvrf.estimators.sparse_solver.{name}", value)


@pytest.fixture
def iterating(small_limits, monkeypatch):
    """So that 201 to 1,000 rows are solved by conjugate gradients."""
    monkeypatch.setattr("fastvrf.estimators.limits.MAX_ITERATIVE", 1000)
    monkeypatch.setattr("fastvrf.estimators.iterative_solver.HELD_OUT", 100)
    monkeypatch.setattr("fastvrf.estimators.iterative_solver.NEIGHBORS", 48)

"""The solver by conjugate gradients, on limits that are made small."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from fastvrf.estimators import FewShotClassifier, FewShotRegressor, iterative_solver, load
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.iterative_solver import IterativeSolver
from fastvrf.estimators.support_set import merge_examples
from tests.estimators.test_many_examples import HYPERPARAMETERS, blobs, is_sparse, waves

pytestmark = pytest.mark.usefixtures("iterating")


def is_iterative(model):
    return model.last_validation().scheme == "held-out sample"


@pytest.mark.parametrize("classes", [False, True])
def test_it_is_the_exact_process_with_and_without_its_sample(classes):
    x, y = waves(400)
    y = (y > 50).astype(int) if classes else y
    support = merge_examples(x, y, 1 + np.arange(400) % 3)
    ours = IterativeSolver.fit(support, HYPERPARAMETERS)
    query = support.points[:50] + 0.1
    found, exact = ours.predict(query), ExactSolver(support, HYPERPARAMETERS).predict(query)
    torch.testing.assert_close(found.mean, exact.mean, atol=0.01, rtol=0)
    assert ((found.variance / exact.variance - 1.05).abs() < 0.05 + 1e-9).all()

    held = ours.validated()
    others = ExactSolver(support.rows(~held), HYPERPARAMETERS)
    assert held.sum() == 100
    expected = others.mean(support.points[held])
    torch.testing.assert_close(ours.hold_out().mean[held], expected, atol=0.03, rtol=0)


def test_a_regressor_is_calibrated_and_loads_without_solving(tmp_path, monkeypatch):
    model, (query, truth) = FewShotRegressor().fit(*waves(800)), waves(1000, seed=1)
    mean, std = model.predict(query, return_std=True)
    assert is_iterative(model)
    assert np.std(mean - truth) < 0.107  # the noise is 0.1
    assert model.loo_rmse_ == pytest.approx(0.1, rel=0.2)
    assert (abs(mean - truth) < 1.96 * std).mean() == pytest.approx(0.95, abs=0.04)
    model.save(tmp_path / "model")
    monkeypatch.delattr(IterativeSolver, "_solved")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(query, return_std=True), (mean, std))


def test_partial_fit_starts_warm_and_ends_with_inducing_points(monkeypatch):
    x, y = waves(1200)
    model = FewShotRegressor().fit(x[:600], y[:600])
    sizes, gp_fit = [], iterative_solver.gp_fit

    def watched(kernel, points, residual, *arguments, **options):
        if options.get("solver") == "cg":
            sizes.append(float(residual.std()))
        return gp_fit(kernel, points, residual, *arguments, **options)

    monkeypatch.setattr(iterative_solver, "gp_fit", watched)
    assert is_iterative(model.partial_fit(x[600:700], y[600:700]))
    assert 0 < max(sizes) < 0.1 * y.std()
    assert is_sparse(model.partial_fit(x[700:], y[700:]))
    assert np.std(model.predict(x) - y) < 0.11


def test_later_classes_and_categories_are_learned():
    x, y = blobs([*"mna"], 150)
    frame = pd.DataFrame(x, columns=["u", "v"]).assign(shop=np.where(np.arange(450) % 2, "p", "q"))
    model = FewShotClassifier().fit(frame[:300], y[:300]).partial_fit(frame[300:400], y[300:400])
    assert is_iterative(model)
    assert model.score(frame, y) > 0.98
    model.partial_fit(frame[400:].assign(shop="r"), y[400:])
    assert is_iterative(model)
    assert min(model.score(frame, y), model.loo_accuracy_) > 0.97


def test_a_batch_that_comes_again_adds_no_points():
    x, y = waves(600)
    model = FewShotRegressor().fit(x, y).partial_fit(x, y)
    assert is_iterative(model)
    assert model.to_record().tensors["counts"].tolist() == [2] * 600

"""The closed forms, against scikit-learn's Gaussian process and against refitting."""

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from fastvrf.estimators import grid_search
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.hyperparameters import FixedHyperparameters, Hyperparameters
from fastvrf.estimators.support_set import merge_examples

RANDOM = np.random.default_rng(0)
POINTS, TARGETS, ROWS = (
    RANDOM.normal(size=(12, 3)),
    RANDOM.normal(size=12),
    RANDOM.integers(1, 4, 12),
)
SUPPORT = merge_examples(POINTS.repeat(ROWS, 0), TARGETS.repeat(ROWS))
GIVEN = SUPPORT.copies.numpy()
ORACLES = {"matern": kernels.Matern(0.7, nu=1.5), "rbf": kernels.RBF(0.7)}


def oracle(process, weights=GIVEN, signal=1.0):
    covariance, ridge = ORACLES[process.hyperparameters.covariance], process.hyperparameters.ridge
    rows = weights > 1e-9
    noise = signal * ridge * GIVEN.mean() / weights[rows]
    model = GaussianProcessRegressor(signal * covariance, alpha=noise, optimizer=None)
    return model.fit(
        process.scaling(SUPPORT.points)[rows], (SUPPORT.y - process.prior_mean)[rows, 0]
    )


@pytest.mark.parametrize("covariance", ORACLES)
def test_weighted_mean_and_variance(covariance):
    process = ExactSolver(SUPPORT, Hyperparameters("standard", covariance, 0.7, 0.1))
    query = SUPPORT.points[:5] + 0.3
    mean, std = oracle(process).predict(process.scaling(query), return_std=True)
    ours = process.predict(query)
    np.testing.assert_allclose((ours.mean - process.prior_mean)[:, 0], mean, rtol=1e-9)
    np.testing.assert_allclose(ours.variance, std**2 + 0.1, rtol=1e-9)


def test_leave_one_out_equals_refitting_with_one_row_less():
    process = ExactSolver(SUPPORT, Hyperparameters("raw", "matern", 0.7, 0.1))
    ours = process.hold_out()
    assert GIVEN.min() == 1 < GIVEN.max()
    for row in range(12):
        others = oracle(process, GIVEN - (np.arange(12) == row))
        [mean], [std] = others.predict(process.scaling(SUPPORT.points)[[row]], return_std=True)
        assert float(ours.mean[row] - process.prior_mean) == pytest.approx(mean, rel=1e-9)
        assert float(ours.variance[row]) == pytest.approx(std**2 + 0.1)


@pytest.mark.parametrize("unit", [1, 1.25])
def test_a_row_is_left_out_with_all_its_weight(unit):
    support = merge_examples(SUPPORT.points.numpy(), SUPPORT.y.numpy(), unit * GIVEN)
    process = ExactSolver(support, Hyperparameters("raw", "matern", 0.7, 0.1))
    ours = process.hold_out()
    for row in range(12):
        others = oracle(process, GIVEN * (np.arange(12) != row))
        [mean], [std] = others.predict(process.scaling(SUPPORT.points)[[row]], return_std=True)
        assert float(ours.mean[row] - process.prior_mean) == pytest.approx(mean, rel=1e-9)
        assert float(ours.variance[row]) == pytest.approx(std**2 + 0.1 * GIVEN.mean() / GIVEN[row])


def test_the_search_uses_the_marginal_likelihood_at_the_best_signal():
    ridges, truths = [0.01, 0.1, 1.0], []
    for ridge in ridges:
        process = ExactSolver(SUPPORT, Hyperparameters("raw", "rbf", 0.7, ridge))
        fitted = oracle(process)
        signal = fitted.y_train_ @ fitted.alpha_ / 12
        truths.append(-oracle(process, signal=signal).log_marginal_likelihood())
    matrix = torch.from_numpy(ORACLES["rbf"](process.scaling(SUPPORT.points).numpy()))
    ours = grid_search.negative_log_marginals(matrix, SUPPORT, matrix.new_tensor(ridges))
    np.testing.assert_allclose(ours.diff(), np.diff(truths), rtol=1e-8)


@pytest.mark.parametrize(("classes", "each", "taken"), [(300, 5, 5), (2, 700, 250)])
def test_a_large_support_is_searched_on_several_points_of_each_class(classes, each, taken):
    y = np.arange(classes).repeat(each)
    sample = grid_search.sample_to_search(
        merge_examples(np.arange(len(y))[:, None], y), grid_search.SEARCHED
    )
    assert sample.y.bincount().tolist() == [taken] * (grid_search.SEARCHED // taken)


def test_screening_keeps_the_likeliest_gram_of_a_smooth_function(monkeypatch):
    x = np.random.default_rng(1).normal(size=(2 * grid_search.SCREENED, 4))
    support = merge_examples(x[:, :3], np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3] / 10)
    screened = grid_search.search_grid(support, FixedHyperparameters("standard"))
    monkeypatch.setattr(grid_search, "SCREENED", len(x))
    assert screened == grid_search.search_grid(support, FixedHyperparameters("standard"))

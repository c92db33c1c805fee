"""The closed forms, against scikit-learn's Gaussian process and against refitting."""

from itertools import product, starmap

import numpy as np
import pytest
import torch
from scipy.special import ndtr
from sklearn import clone
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from fastvrf import gram
from fastvrf.covariances import RBF
from fastvrf.estimators import samples
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.hyperparameters import FixedHyperparameters, Hyperparameters
from fastvrf.estimators.propagation import Labels, Latent
from fastvrf.estimators.search import plain_process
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
        process.scaled(SUPPORT.points)[rows], (SUPPORT.y - process.prior_mean)[rows, 0]
    )


@pytest.mark.parametrize("covariance", ORACLES)
def test_weighted_mean_and_variance(covariance):
    process = ExactSolver(SUPPORT, Hyperparameters("standard", covariance, 0.7, 0.1))
    query = SUPPORT.points[:5] + 0.3
    mean, std = oracle(process).predict(process.scaled(query), return_std=True)
    ours = process.predict(query)
    np.testing.assert_allclose((ours.mean - process.prior_mean)[:, 0], mean, rtol=1e-9)
    np.testing.assert_allclose(ours.variance, std**2 + 0.1, rtol=1e-9)


def test_leave_one_out_equals_refitting_with_one_row_less():
    process = ExactSolver(SUPPORT, Hyperparameters("raw", "matern", 0.7, 0.1))
    ours = process.hold_out()
    assert GIVEN.min() == 1 < GIVEN.max()
    for row in range(12):
        others = oracle(process, GIVEN - (np.arange(12) == row))
        [mean], [std] = others.predict(process.scaled(SUPPORT.points)[[row]], return_std=True)
        assert float(ours.mean[row] - process.prior_mean) == pytest.approx(mean, rel=1e-9)
        assert float(ours.variance[row]) == pytest.approx(std**2 + 0.1)


@pytest.mark.parametrize("unit", [1, 1.25])
def test_a_row_is_left_out_with_all_its_weight(unit):
    support = merge_examples(SUPPORT.points.numpy(), SUPPORT.y.numpy(), unit * GIVEN)
    process = ExactSolver(support, Hyperparameters("raw", "matern", 0.7, 0.1))
    ours = process.hold_out()
    for row in range(12):
        others = oracle(process, GIVEN * (np.arange(12) != row))
        [mean], [std] = others.predict(process.scaled(SUPPORT.points)[[row]], return_std=True)
        assert float(ours.mean[row] - process.prior_mean) == pytest.approx(mean, rel=1e-9)
        assert float(ours.variance[row]) == pytest.approx(std**2 + 0.1 * GIVEN.mean() / GIVEN[row])


def test_the_search_finds_the_most_probable_bandwidth_and_ridge():
    x = np.random.default_rng(1).normal(size=(40, 2))
    support = merge_examples(x, np.sin(2 * x[:, 0]) + np.random.default_rng(2).normal(size=40) / 5)
    best = plain_process(support, FixedHyperparameters("raw"))
    points = best.scaling_for(support)(support.points).numpy()
    y = support.standardized_targets[:, 0].numpy()

    def log_posterior(bandwidth, ridge):
        kernel = clone(ORACLES[best.covariance]).set_params(length_scale=bandwidth)
        matrix = kernel(points) + ridge * np.eye(40)
        likelihood = -20 * np.log(y @ np.linalg.solve(matrix, y)) - np.linalg.slogdet(matrix)[1] / 2
        return likelihood - ((np.log2(bandwidth) - 0.5) ** 2 + (np.log10(ridge) + 1.5) ** 2) / 2

    grid = product(np.geomspace(0.1, 10, 25), np.geomspace(1e-4, 1, 25))
    assert log_posterior(best.bandwidth, best.ridge) > max(starmap(log_posterior, grid)) - 0.1


@pytest.mark.parametrize(("classes", "each", "taken"), [(300, 5, 5), (2, 700, 250)])
def test_a_large_support_is_searched_on_several_points_of_each_class(classes, each, taken):
    y = np.arange(classes).repeat(each)
    sample = samples.sample_to_search(merge_examples(np.arange(len(y))[:, None], y))
    assert sample.y.bincount().tolist() == [taken] * (samples.SEARCHED // taken)


@pytest.mark.parametrize("counts", [[1, 1, 1], [3, 1, 2]])
def test_expectation_propagation_gives_the_probabilities_of_the_exact_posterior(counts):
    x = torch.tensor([[-1.0], [0.0], [0.8], [0.3]], dtype=torch.float64)  # the last is the query
    kernel = 4.0 * RBF(1.0) + 1.0
    labels = Labels(x.new_tensor([[1, -1, 1]]), x.new_tensor(counts))
    sites = labels.propagate(kernel, x[:3], labels.first_sites(), 30)
    mean, variance = labels.posterior(kernel, x[:3], sites).predict(x[3:])
    ours = torch.special.ndtr(Latent(mean[..., 0], variance).probit)

    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(4), gram(kernel, x).numpy(), 400_000
    )
    weights = (ndtr(draws[:, :3] * labels.signs.numpy()) ** counts).prod(1)
    assert float(ours) == pytest.approx(np.average(ndtr(draws[:, 3]), weights=weights), abs=0.01)

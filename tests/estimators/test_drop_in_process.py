"""``GaussianProcessRegressor`` against scikit-learn's, and what all the drop-ins share."""

import doctest
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor as Original
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fastvrf.estimators import GaussianProcessRegressor, KernelRidge, RBFSampler
from fastvrf.estimators.sklearn_kernels import translate
from tests.estimators.test_drop_in_ridge import QUERY, WEIGHTS, X, Y, assert_same, assert_same_ridge


class Doubled(RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        found = super().__call__(X, Y, eval_gradient)
        return tuple(2 * each for each in found) if eval_gradient else 2 * found

    def diag(self, X):
        return 2 * super().diag(X)


OURS = [
    RBF(0.7),
    2 * RBF([1, 2, 3, 4]) + WhiteKernel(0.1),
    Matern([0.9], nu=0.5) * 3 + 0.5,
    ConstantKernel(2, "fixed") * Matern(nu=1.5) + WhiteKernel(0.2, "fixed"),
    2 * (Matern(2.0, nu=2.5) + WhiteKernel(0.1)) * 3,
    DotProduct(0.5) * Matern(nu=np.inf) + RBF(1.0, "fixed"),
    WhiteKernel(0.3) + DotProduct() + WhiteKernel(0.2) * WhiteKernel(2.0),
    RBF(1.0, "fixed"),
]
THEIRS = [RationalQuadratic(), Matern(nu=1.0), RBF() * WhiteKernel() + RBF(), Doubled(), RBF() ** 2]


def both(y=Y, x=X, **arguments):
    return GaussianProcessRegressor(**arguments).fit(x, y), Original(**arguments).fit(x, y)


def assert_same_predictions(ours, theirs, query=QUERY, tolerance=1e-8):
    assert_same(ours.predict(query), theirs.predict(query), tolerance)
    for keyword in ("return_std", "return_cov"):
        found = ours.predict(query, **{keyword: True})
        expected = theirs.predict(query, **{keyword: True})
        assert_same(found[0], expected[0], tolerance)
        assert_same(found[1], expected[1], tolerance)


def test_which_kernels_we_compute():
    assert all(translate(kernel) for kernel in OURS)
    assert not any(translate(kernel) for kernel in THEIRS)


@pytest.mark.parametrize("kernel", OURS + THEIRS, ids=str)
@pytest.mark.parametrize(
    ("y", "arguments"),
    [
        (Y[:, 0], {"alpha": 1e-3}),
        (Y[:, :1], {"alpha": np.array([0.1]), "normalize_y": True}),
        (Y * [1, 0, 50] + 3, {"alpha": WEIGHTS / 10, "normalize_y": True}),  # some alphas are 0
    ],
)
def test_fixed_hyperparameters_agree(kernel, y, arguments):
    ours, theirs = both(y, kernel=kernel, optimizer=None, **arguments)
    for name in ("L_", "alpha_", "y_train_", "log_marginal_likelihood_value_"):
        assert_same(getattr(ours, name), getattr(theirs, name))
    assert_same_predictions(ours, theirs)
    theta = kernel.theta - 0.2
    value, gradient = theirs.log_marginal_likelihood(theta, True)
    assert ours.log_marginal_likelihood(theta) == pytest.approx(value, rel=1e-8)
    assert ours.log_marginal_likelihood(theta, True)[1] == pytest.approx(gradient, rel=1e-8)
    assert ours.kernel_.theta == pytest.approx(kernel.theta)


def test_wide_and_repeated_rows_agree():
    x = np.tile(np.random.default_rng(0).normal(size=(35, 40)), (2, 1)) + 100
    ours, theirs = both(x=x, kernel=Matern(5.0, nu=0.5), alpha=1e-2, optimizer=None)
    assert_same_predictions(ours, theirs, x[::-7])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_search_finds_the_same_optimum(mode):
    with mode():
        ours, theirs = both(kernel=1.0 * RBF() + WhiteKernel(), normalize_y=True)
        assert torch.is_grad_enabled() == (mode is torch.enable_grad)
    assert ours.kernel_.theta == pytest.approx(theirs.kernel_.theta, abs=1e-5)
    assert_same_predictions(pickle.loads(pickle.dumps(ours)), theirs, tolerance=1e-5)


def test_the_default_kernel_is_the_originals():
    ours, theirs = both(alpha=0.01)
    assert ours.kernel_.theta == pytest.approx(theirs.kernel_.theta, abs=1e-5)


def test_restarts_draw_the_same_starts():
    starts = []

    def stay(objective, theta, bounds):
        starts.append(theta)
        return theta, objective(theta, eval_gradient=False)

    kernel = 1e3 * RBF() + WhiteKernel(1e3)
    ours, theirs = both(kernel=kernel, optimizer=stay, n_restarts_optimizer=4, random_state=1)
    np.testing.assert_array_equal(starts[:5], starts[5:])
    assert ours.kernel_ == theirs.kernel_ != kernel


def test_an_optimum_on_a_bound_warns():
    with pytest.warns(ConvergenceWarning, match="upper bound"):
        GaussianProcessRegressor(RBF(0.5, (0.4, 0.6)), alpha=0.1).fit(X, Y)


def test_samples_and_the_prior_agree():
    kernel = RBF() + WhiteKernel(0.1)
    ours, theirs = both(kernel=kernel, optimizer=None)
    assert_same(ours.sample_y(QUERY, 3), theirs.sample_y(QUERY, 3), 1e-6)
    priors = [kind(kernel, n_targets=2) for kind in (GaussianProcessRegressor, Original)]
    assert_same_predictions(*priors)


def test_a_singular_gram_matrix():
    x = np.ones((3, 1))
    with pytest.raises(np.linalg.LinAlgError, match="alpha"):
        GaussianProcessRegressor(RBF(), alpha=0, optimizer=None).fit(x, [1, 2, 3])
    model = GaussianProcessRegressor(RBF(), optimizer=None).fit(x, [1, 2, 3]).set_params(alpha=0)
    assert model.log_marginal_likelihood([0.0]) == -np.inf
    assert model.log_marginal_likelihood([0.0], True) == (-np.inf, 0)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"alpha": np.ones(2)}, "alpha"),
        ({"n_targets": 2}, "n_targets"),
        ({"kernel": RBF([1, 2])}, "lengthscale"),
        ({"kernel": RBF(1, (1, np.inf)), "n_restarts_optimizer": 1}, "bounds"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, name):
    with pytest.raises(ValueError, match=name):
        GaussianProcessRegressor(**arguments).fit(X, Y)


def test_a_grid_search_over_a_pipeline_of_data_frames():
    def scores(kind):
        pipeline = make_pipeline(StandardScaler(), kind(RBF(), alpha=0.01, optimizer=None))
        grid = {"gaussianprocessregressor__kernel__length_scale": [0.5, 3.0]}
        search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=2)
        return search.fit(pd.DataFrame(X).add_prefix("x"), Y).cv_results_["mean_test_score"]

    assert_same(scores(GaussianProcessRegressor), scores(Original))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [KernelRidge(), KernelRidge(kernel="precomputed"), RBFSampler(), GaussianProcessRegressor()],
    ids=str,
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


def test_a_part_that_is_used_twice_has_two_hyperparameters():
    part = RBF([1.0, 2.0, 3.0, 4.0])
    ours, theirs = both(kernel=part + part, alpha=0.1, optimizer=None)
    theta = np.linspace(0, 1, 8)
    assert_same(*(model.log_marginal_likelihood(theta, True)[1] for model in (ours, theirs)))


def test_it_runs_without_the_native_backend(monkeypatch):
    monkeypatch.setattr("fastvrf.engine.selection._default", lambda device: "torch")
    ours, theirs = both(kernel=OURS[1], optimizer=None)
    assert_same_predictions(ours, theirs)
    assert_same(*(model.log_marginal_likelihood(np.ones(6), True)[1] for model in (ours, theirs)))


@pytest.mark.parametrize("kind", [KernelRidge, RBFSampler, GaussianProcessRegressor])
def test_docstring_examples(kind):
    results = doctest.testmod(inspect.getmodule(kind))
    assert results.attempted > 0 == results.failed


def test_torchs_default_device_does_not_matter():
    with torch.device("meta"):
        assert_same_predictions(*both(kernel=OURS[0], alpha=0.1), tolerance=1e-5)
        assert_same_ridge({"kernel": "poly", "alpha": [1, 2, 3]}, weights=WEIGHTS)
        assert RBFSampler().fit_transform(X).any()


def test_many_queries_go_in_blocks(monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.kernel_process.QUERIES", 4)
    assert_same_predictions(*both(kernel=OURS[6], optimizer=None))

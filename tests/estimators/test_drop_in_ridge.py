"""``KernelRidge`` and ``RBFSampler`` against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import kernel_approximation, kernel_ridge
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels

from fastvrf.estimators import KernelRidge, RBFSampler

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(70, 4))
Y = np.sin(X[:, :3]) + 0.1 * RANDOM.normal(size=(70, 3))
QUERY = RANDOM.normal(size=(9, 4))
WEIGHTS = RANDOM.integers(0, 4, 70) / 2


def assert_same(found, expected, tolerance=1e-8):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())


def assert_same_ridge(arguments, x=X, y=Y, query=QUERY, weights=None, tolerance=1e-8):
    ours = KernelRidge(**arguments).fit(x, y, weights)
    theirs = kernel_ridge.KernelRidge(**arguments).fit(x, y, weights)
    assert_same(ours.dual_coef_, theirs.dual_coef_, tolerance)
    assert_same(ours.predict(query), theirs.predict(query), tolerance)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"kernel": "rbf"},
        {"kernel": "rbf", "gamma": 2.0, "alpha": [0.1, 1.0, 0.1]},
        {"kernel": "rbf", "gamma": 0},
        {"kernel": "poly"},
        {"kernel": "polynomial", "gamma": 0.7, "degree": 2.0, "coef0": 0},
        {"kernel": "poly", "degree": 1.5, "coef0": 30},
        {"kernel": "poly", "degree": 1, "coef0": -0.001},
        {"kernel": "cosine"},
        {"kernel": "laplacian"},
        {"kernel": 2 * kernels.Matern([1, 2, 3, 4], nu=0.5) + kernels.WhiteKernel()},
        {"kernel": kernels.RationalQuadratic()},
        {"kernel": lambda a, b, scale: scale * a @ b, "kernel_params": {"scale": 2}},
    ],
)
@pytest.mark.parametrize("weights", [None, 3.0, WEIGHTS], ids=["plain", "number", "weights"])
def test_ridge_agrees(arguments, weights):
    assert_same_ridge(arguments, weights=weights)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_ridge_takes_every_kind_of_array(kernel):
    arguments = {"kernel": kernel}
    frozen = X.copy()
    frozen.flags.writeable = False
    assert_same_ridge(arguments, frozen, Y[:, 0], QUERY[::-1])
    assert_same_ridge(arguments, X[::-1, :1], Y[::-1, :1], QUERY[:1][::-1, :1])
    assert_same_ridge(arguments, (3 * X).astype(int), (3 * Y).astype(int))
    assert_same_ridge(arguments, sparse.csr_matrix(X))
    assert_same_ridge(arguments, query=sparse.csr_matrix(QUERY))
    assert_same_ridge(
        arguments, pd.DataFrame(X).add_prefix("x"), Y, pd.DataFrame(X).add_prefix("x")
    )
    single = [array.astype(np.float32) for array in (X, Y, QUERY)]
    assert_same_ridge(arguments, *single, tolerance=1e-4)
    assert_same_ridge(arguments, single[0], Y, single[2], tolerance=1e-4)


def test_a_precomputed_matrix_is_left_as_it_was():
    matrix = X @ X.T
    assert_same_ridge({"kernel": "precomputed"}, matrix, Y, QUERY @ X.T, WEIGHTS)
    assert (matrix == X @ X.T).all()


def test_a_singular_system_warns_and_takes_least_squares():
    with pytest.warns(UserWarning, match="Singular"):
        model = KernelRidge(alpha=0).fit(np.ones((3, 1)), [1.0, 2.0, 6.0])
    assert model.predict([[1.0]]) == pytest.approx(3)


def test_bad_ridges_and_weights_are_refused_by_name():
    with pytest.raises(ValueError, match="alpha"):
        KernelRidge(alpha=[1.0, 2.0]).fit(X, Y)
    with pytest.raises(ValueError, match="sample_weight"):
        KernelRidge().fit(X, Y, WEIGHTS - 1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel": "rbf", "alpha": 1e-6},  # a condition number of 1e9
        {"kernel": "rbf", "gamma": 3.0, "alpha": [1e-3, 1.0, 1e-3]},  # beyond the preconditioner
        {"kernel": "poly", "alpha": 1e-2},
    ],
)
def test_conjugate_gradients_predict_within_1e_4(arguments, monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.MAX_FACTORED", 1000)
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.krr_solve", None)
    random = np.random.default_rng(1)
    x = random.normal(size=(1800, 4))
    y = (np.sin(x[:, :3]) + 0.1 * random.normal(size=(1800, 3))) * [1e-6, 1, 1e6] + [0, 100, 0]
    weights = random.integers(0, 20, 1800) / 10
    query = 1.5 * random.normal(size=(200, 4))
    found = KernelRidge(**arguments).fit(x, y, weights).predict(query)
    expected = kernel_ridge.KernelRidge(**arguments).fit(x, y, weights).predict(query)
    assert (abs(found - expected) / y.std(0)).max() < 1e-4


@pytest.mark.parametrize(("kernel", "scale"), [("linear", 1000), ("poly", 10)])
def test_unscaled_columns_need_no_gram_matrix(kernel, scale, monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.MAX_FACTORED", 100)
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.krr_solve", None)
    x = np.random.default_rng(0).normal(size=(700, 4))
    y = np.sin(x.sum(1))
    with pytest.warns(ConvergenceWarning, match="ill-conditioned"):
        found = KernelRidge(kernel=kernel).fit(scale * x, y).predict(scale * QUERY)
    expected = kernel_ridge.KernelRidge(kernel=kernel).fit(scale * x, y).predict(scale * QUERY)
    assert abs(found - expected).max() < 1e-4 * y.std()


def test_a_singular_system_of_many_rows_takes_least_squares(monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.MAX_FACTORED", 2)
    with pytest.warns(UserWarning, match="Singular"), pytest.warns(ConvergenceWarning):
        model = KernelRidge(alpha=0).fit(np.ones((3, 1)), [1.0, 2.0, 6.0])
    assert model.predict([[1.0]]) == pytest.approx(3)


def test_conjugate_gradients_that_fail_warn_and_factor(monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.MAX_FACTORED", 10)
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.TOLERANCE", 1e-30)
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.LOOSE_TOLERANCE", 1e-30)
    with pytest.warns(ConvergenceWarning, match="alpha"):
        assert_same_ridge({"kernel": "rbf"})


@pytest.mark.parametrize("gamma", [0.3, "scale"])
@pytest.mark.parametrize("fitted", [X, X.astype(np.float32), sparse.csr_matrix(X)])
def test_sampler_agrees(gamma, fitted):
    arguments = {"gamma": gamma, "n_components": 37, "random_state": 3}
    ours = RBFSampler(**arguments).fit(fitted)
    theirs = kernel_approximation.RBFSampler(**arguments).fit(fitted)
    for query in (QUERY[::-1], QUERY.astype(np.float32), QUERY.astype(int), sparse.csr_matrix(X)):
        expected = theirs.transform(query)
        assert_same(ours.transform(query), expected, 1e-5 if expected.itemsize == 4 else 1e-8)


@pytest.mark.parametrize("rows", [X, sparse.csr_matrix(X)])
def test_sampler_gives_data_frames(rows):
    features = RBFSampler(n_components=2).set_output(transform="pandas").fit_transform(rows)
    assert list(features.columns) == ["rbfsampler0", "rbfsampler1"]

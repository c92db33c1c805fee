"""``KernelRidge`` and ``RBFSampler`` against scikit-learn's."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import kernel_approximation, kernel_ridge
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
def test_many_rows_predict_within_1e_4(arguments, monkeypatch):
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


@pytest.fixture
def many_rows(monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.MAX_FACTORED", 2)
    monkeypatch.setattr("fastvrf.estimators.kernel_ridge.krr_solve", None)
    monkeypatch.setattr("fastvrf.estimators.primal_ridge.BLOCK_ROWS", 32)


def exact_predictions(x, y, query, degree, coef0):
    """Solve the dual system at alpha = gamma = 1 in fractions, since float64 loses the ridge."""
    x, y, query = (np.vectorize(Fraction)(array) for array in (x, y, query))
    system = np.column_stack([(x @ x.T + coef0) ** degree + np.eye(len(x), dtype=int), y])
    for row in range(len(x)):
        system[row] /= system[row, row]
        others = np.arange(len(x)) != row
        system[others] -= np.outer(system[others, row], system[row])
    return ((query @ x.T + coef0) ** degree @ system[:, -1]).astype(float)


@pytest.mark.parametrize(
    ("kernel", "degree", "coef0"),
    [("linear", 1, 0), ("poly", 3, 1), (kernels.DotProduct(2) * kernels.DotProduct(2), 2, 4)],
)
@pytest.mark.parametrize(
    ("scale", "offset"), [(1e3, 0), (1e7, 0), ([1, 1e6], 0), (10, 2000)], ids=str
)
@pytest.mark.parametrize("few_features", [2048, 0], ids=["at once", "after iterating"])
def test_unscaled_columns_predict_within_1e_4(
    kernel, degree, coef0, scale, offset, few_features, many_rows, monkeypatch
):
    monkeypatch.setattr("fastvrf.estimators.large_ridge.FEW_FEATURES", few_features)
    x, query = (np.round(rows[:, :2] * scale + offset) for rows in (X[:24], QUERY))
    y = 1000 + Y[:24, 0]
    found = KernelRidge(kernel=kernel, gamma=1).fit(x, y).predict(query)
    assert abs(found - exact_predictions(x, y, query, degree, coef0)).max() < 1e-4 * y.std()


def test_a_binary_column_beside_an_unscaled_one_is_not_refused(many_rows):
    x = np.column_stack([np.round(1e6 * X[:40, 0]), X[:40, 1] > 0])
    y = Y[:30, 0]
    found = KernelRidge(kernel="poly", gamma=1).fit(x[:30], y).predict(x[30:])
    assert abs(found - exact_predictions(x[:30], y, x[30:], 3, 1)).max() < 1e-4 * y.std()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"kernel": "cosine"},
        {"kernel": "poly", "alpha": [0.1, 1.0, 0.1]},
        {"kernel": "poly", "degree": 2, "coef0": 0},
        {"kernel": 2 * kernels.DotProduct(0.5) + 3},
        {"kernel": "rbf", "alpha": [0.1, 1.0, 0.1]},
    ],
)
def test_many_rows_have_the_original_coefficients(arguments, many_rows):
    assert_same_ridge(arguments, weights=WEIGHTS)


def test_feature_weights_take_sparse_queries_and_yield_to_a_new_fit(many_rows, monkeypatch):
    model = KernelRidge().fit(X, Y)
    assert_same(model.predict(sparse.csr_matrix(QUERY)), model.predict(QUERY))
    monkeypatch.undo()
    expected = kernel_ridge.KernelRidge().fit(X, -Y).predict(QUERY)
    assert_same(model.fit(X, -Y).predict(QUERY), expected)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("ridge", [-1.0, np.nan, np.inf])
def test_many_rows_refuse_a_bad_ridge_of_one_target(kernel, ridge, many_rows):
    with pytest.raises(ValueError, match=r"alpha .* finite"):
        KernelRidge([1.0, ridge, 1.0], kernel=kernel).fit(X, Y)


def test_many_rows_without_a_ridge_take_least_squares(many_rows):
    model = KernelRidge(alpha=0).fit(X, Y)
    assert_same(model.predict(QUERY), QUERY @ np.linalg.pinv(X) @ Y)
    assert_same(model.dual_coef_, np.linalg.pinv(X @ X.T, 1e-10) @ Y)


@pytest.mark.parametrize("y", [1e8 + Y, np.full(70, 0.1), np.zeros(70)], ids=["offset", "0.1", "0"])
def test_conjugate_gradients_take_targets_that_hardly_vary(y, many_rows):
    assert_same_ridge({"kernel": "rbf"}, y=y, tolerance=1e-12 if y.ndim == 2 else 1e-8)


@pytest.mark.parametrize(
    ("arguments", "x"),
    [
        ({"kernel": "rbf", "gamma": 1e-4, "alpha": 1e-14}, X),
        ({"kernel": kernels.DotProduct() + kernels.RBF(1e6)}, 1e7 * X),
        ({"kernel": "poly"}, 1e9 + 1e3 * X),
        ({"kernel": "rbf", "alpha": 0}, np.ones((70, 1))),
        ({"alpha": 0}, np.ones((70, 2))),
    ],
    ids=["tiny ridge", "unscaled sum", "timestamps", "equal rows", "equal columns"],
)
def test_many_rows_that_rounding_decides_are_refused(arguments, x, many_rows):
    with pytest.raises(np.linalg.LinAlgError, match="raise alpha"):
        KernelRidge(**arguments).fit(x, Y)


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

"""``partial_fit``, and the sparse process, on limits that are made small."""

import pickle
import warnings

import numpy as np
import pytest
import torch

from fastvrf.cli import main
from fastvrf.estimators import FewShotClassifier, FewShotRegressor, load, sparse_solver
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.sparse_solver import SparseSolver
from fastvrf.estimators.support_set import merge_examples

HYPERPARAMETERS = Hyperparameters("raw", "matern", 0.7, 0.05)


def waves(n, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (n, 2))
    return x, 50 + np.sin(2 * x[:, 0]) + x[:, 1] + 0.1 * random.normal(size=n)


def blobs(classes, each, seed=0):
    y = np.repeat(classes, each)
    places = np.array([[ord(name) % 5, ord(name) // 5] for name in y])
    return places + 0.15 * np.random.default_rng(seed).normal(size=places.shape), y


def is_sparse(model):
    return model.last_validation().scheme == "sampled leave-one-out"


def test_a_regressor_in_parts_equals_one_fit():
    (x, y), weights = waves(40), np.arange(40) % 3
    x[30:], y[30:] = x[:10], y[:10]
    model, whole = FewShotRegressor(), FewShotRegressor().fit(x, y, weights)
    for rows in (slice(2), slice(2, 25), slice(25, 40)):
        model.partial_fit(x[rows], y[rows], weights[rows])
    np.testing.assert_allclose(model.predict(x, True), whole.predict(x, True), rtol=1e-9)
    assert model.loo_rmse_ == pytest.approx(whole.loo_rmse_)


def test_a_classifier_in_parts_equals_one_fit():
    x, y = blobs([*"dbca"], 6)
    model = FewShotClassifier().partial_fit(x[:6], y[:6], classes=["e"])
    assert model.predict(x).tolist() == ["d"] * 24
    model.partial_fit(x[6:15], y[6:15]).partial_fit(x[15:], y[15:])
    assert model.classes_.tolist() == [*"abcde"]
    expected = FewShotClassifier().fit(x, y).predict_proba(x)
    np.testing.assert_allclose(
        model.predict_proba(x), np.pad(expected, [(0, 0), (0, 1)]), atol=1e-9
    )


def test_a_batch_that_is_refused_changes_nothing():
    x, y = blobs([*"ab"], 6)
    classifier, regressor = FewShotClassifier().fit(x, y), FewShotRegressor().fit(x, x)
    before = pickle.dumps([classifier.predict_proba(x), regressor.predict(x), classifier.classes_])
    for model, batch, message in [
        (classifier, (x, np.arange(12) % 2), "strings and some are numbers"),
        (classifier, (x[:, :1], y), "has 1 features"),
        (classifier, (1e200 * x, np.full(12, "z")), "below 1e100"),
        (regressor, (x, x[:, 0]), r"it must be \(12, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*batch)
    assert before == pickle.dumps(
        [classifier.predict_proba(x), regressor.predict(x), classifier.classes_]
    )


@pytest.mark.parametrize("classes", [False, True])
def test_with_every_point_inducing_it_is_the_exact_process(monkeypatch, classes):
    x, y = waves(30)
    support = merge_examples(x, (y > 50).astype(int) if classes else y, 1 + np.arange(30) % 3)
    monkeypatch.setattr(sparse_solver, "INDUCING", 30)
    exact, sparse = ExactSolver(support, HYPERPARAMETERS), SparseSolver(support, HYPERPARAMETERS)
    query, order = support.points + 0.3, sparse.support.points[:, 0].argsort()
    torch.testing.assert_close(sparse.predict(query), exact.predict(query), atol=1e-6, rtol=0)
    for ours, expected in zip(sparse.hold_out(), exact.hold_out(), strict=True):
        expected = expected[support.points[:, 0].argsort()]
        torch.testing.assert_close(ours[order], expected, atol=1e-5, rtol=0)


def test_a_regressor_moves_to_flat_memory_and_keeps_learning(small_limits):
    model, sizes, (query, truth) = FewShotRegressor(), [], waves(2000, seed=99)
    for seed, n in enumerate([150, 150, 3000, 3000]):
        assert is_sparse(model.partial_fit(*waves(n, seed))) == (seed > 0)
        sizes.append(len(pickle.dumps(model)))
    assert sizes[3] == sizes[2]
    mean, std = pickle.loads(pickle.dumps(model)).predict(query, return_std=True)
    np.testing.assert_allclose(model.predict(query), mean, rtol=1e-9)
    assert np.std(mean - truth) < 0.107  # the noise is 0.1
    assert model.loo_rmse_ == pytest.approx(0.1, rel=0.2)
    assert (abs(mean - truth) < 1.96 * std).mean() == pytest.approx(0.95, abs=0.04)
    assert model.predict([[30, 30]], return_std=True)[1] > 5 * std.mean()


def test_new_classes_far_from_the_first_rows(small_limits):
    model = FewShotClassifier(bandwidth=0.5).fit(*blobs([*"mn"], 150))
    for names in ("a", "zb"):
        model.partial_fit(*blobs([*names], 100))
    query, truth = blobs([*"abmnz"], 50, seed=1)
    assert is_sparse(model)
    assert model.classes_.tolist() == [*"abmnz"]
    assert min(model.score(query, truth), model.loo_accuracy_) > 0.97


def test_a_stream_that_outruns_the_inducing_points_is_warned_of_and_spoils_nothing(small_limits):
    x, y = waves(300)
    model = FewShotRegressor().fit(x, y)
    before = pickle.dumps(model)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="unlike the"):
        model.partial_fit(100 * x, y)
    np.testing.assert_allclose(model.predict(x, True), pickle.loads(before).predict(x, True))


@pytest.mark.parametrize("classes", [False, True])
def test_the_commands_store_a_sparse_model(small_limits, tmp_path, capsys, classes):
    x, y = blobs([*"abc"], 100) if classes else waves(300)
    np.savez(tmp_path / "rows.npz", features=x, labels=y)
    assert main(["fit", str(tmp_path / "rows.npz"), "--out", str(tmp_path / "model")]) == 0
    assert "sampled leave-one-out" in capsys.readouterr().out
    stored = load(tmp_path / "model").predict(x).tolist()
    expected = (FewShotClassifier if classes else FewShotRegressor)().fit(x, y).predict(x)
    assert stored == pytest.approx(expected.tolist())


def test_a_column_that_begins_to_vary_is_learned(small_limits):
    (x, y), model = waves(600), FewShotRegressor(scaling="standard")
    x, y = np.column_stack([x, 7 + (np.arange(600) >= 300)]), y + 3 * (np.arange(600) >= 300)
    model.fit(x[:300], y[:300]).partial_fit(x[300:], y[300:])
    assert np.std(model.predict(x) - y) < 0.2


def test_rare_classes_count_in_the_sampled_score(small_limits):
    """The rare ones lie among the others, and so are nearly always missed."""
    x, y = blobs([*"ab"], 600)
    model = FewShotClassifier().fit(
        x, np.where(np.arange(1200) % 2, y == "a", 2 + np.arange(1200) // 4)
    )
    assert model.loo_accuracy_ == pytest.approx(0.5, abs=0.12)


def test_copies_are_still_counted_when_fractional_weights_follow():
    (x, y), weights = waves(30), np.r_[np.ones(20), np.full(10, 0.5)]
    x[10:20], y[10:20] = x[:10], y[:10]
    model = FewShotRegressor().fit(x[:20], y[:20]).partial_fit(x[20:], y[20:], weights[20:])
    whole = FewShotRegressor().fit(x, y, weights)
    np.testing.assert_allclose(model.predict(x, True), whole.predict(x, True))


def test_a_sparse_process_balances_by_weight_and_rejects(small_limits):
    x, y = blobs([*"aaab"], 75)
    weights = np.where(y == "a", 0.5, 1.5)
    plain, balanced = (
        FewShotClassifier(class_weight=w).fit(x, y, weights) for w in (None, "balanced")
    )
    assert is_sparse(balanced)
    np.testing.assert_allclose(balanced.predict_proba(x), plain.predict_proba(x))
    assert balanced.reject(x + 3).all()
    assert balanced.reject(blobs([*"aaab"], 75, seed=1)[0]).mean() < 0.12

import doctest
import weakref

import numpy as np
import pytest
import torch
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastvrf.estimators import FewShotClassifier, FewShotRegressor, classifier, regressor
from fastvrf.estimators.averaged_solver import AveragedSolver


def few(name, shot=5, seed=0):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(y))
    seen = np.concatenate([order[y[order] == label][:shot] for label in np.unique(y)])
    return x[seen], y[seen], np.delete(x, seen, 0), np.delete(y, seen)


def expected_failures(estimator):
    if isinstance(estimator, FewShotRegressor):
        return {}
    reason = "a row is left out with all its weight, so it calibrates otherwise than its repeats"
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@parametrize_with_checks(
    [FewShotClassifier(), FewShotRegressor()], expected_failed_checks=expected_failures
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("module", [classifier, regressor])
def test_docstring_examples(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize(
    ("name", "standardized", "least"),
    [("digits", False, 0.83), ("iris", False, 0.9), ("wine", True, 0.9)],
)
def test_the_scaling_is_decided_from_the_data(name, standardized, least):
    x, y, query, truth = few(name)
    model = FewShotClassifier().fit(x, y)
    assert (model.scaling_ == "standard") == standardized
    assert model.score(query, truth) > least


def test_labels_outvote_the_prior_on_scalings():
    random = np.random.default_rng(0)
    y = np.arange(60) % 2
    x = random.normal(size=(60, 3)) * [1, 1, 0.001] + np.outer(y, [0, 0, 0.01])
    assert FewShotClassifier().fit(x, y).scaling_ == "standard"


def test_confidence_matches_accuracy_for_easy_and_hard_classes():
    random = np.random.default_rng(0)
    for distance, accuracies in [(0.5, (0.5, 0.75)), (2.0, (0.85, 0.99))]:
        y = np.arange(2200) % 2
        x = random.normal(size=(2200, 2)) + distance * y[:, None]
        model = FewShotClassifier().fit(x[:200], y[:200])
        accuracy = model.score(x[200:], y[200:])
        assert accuracies[0] < accuracy < accuracies[1]
        assert model.predict_proba(x[200:]).max(1).mean() == pytest.approx(accuracy, abs=0.05)


def test_the_band_covers_new_points_and_widens_away_from_the_examples():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, (1060, 1))
    y = np.hstack([np.sin(x), 100 * np.cos(x)]) + [0.1, 10] * random.normal(size=(1060, 2))
    model = FewShotRegressor().fit(x[:60], y[:60])
    mean, std = model.predict(x[60:], return_std=True)
    np.testing.assert_allclose((abs(mean - y[60:]) < 1.96 * std).mean(0), 0.95, atol=0.045)
    assert (model.predict([[30.0]], return_std=True)[1] > 3 * np.median(std, 0)).all()


def test_unequal_classes_with_names_and_a_lone_example():
    x = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 5, 5.2, 10])[:, None]
    model = FewShotClassifier().fit(x, ["ant"] * 6 + ["bée"] * 2 + ["猫"])
    assert model.predict([[0.25], [5.1], [9.8]]).tolist() == ["ant", "bée", "猫"]
    assert model.loo_accuracy_ == 1


def test_one_example_of_each_class():
    x, y, query, truth = few("iris", shot=1)
    model = FewShotClassifier().fit(x, y)
    assert np.isnan(model.loo_accuracy_)
    assert model.score(query, truth) > 0.7


def test_a_heavier_example_wins_a_contradiction():
    x, y = [[0.0], [0.0], [4.0], [8.0]], ["a", "b", "a", "b"]
    for weights, winner in [([5, 1, 1, 1], "a"), ([1, 5, 1, 1], "b")]:
        assert FewShotClassifier().fit(x, y, weights).predict([[0.0]]) == [winner]


def test_one_of_several_equal_rows_is_left_out_at_a_time():
    x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(2, 0)
    y, counts = np.arange(8) % 2, np.array([9, 1, 9, 1, 1, 9, 1, 9])
    model = FewShotClassifier().fit(x.repeat(counts, 0), y.repeat(counts))
    assert model.loo_accuracy_ == pytest.approx(0.9)
    assert model.predict_proba(x).max(1) == pytest.approx(0.9, abs=0.03)


def test_the_band_covers_a_quantity_that_takes_few_values():
    random = np.random.default_rng(0)
    x = random.integers(0, 3, (400, 1))
    y = 10.0 * x[:, 0] + (random.random(400) < 0.1)  # whose noise has a deviation of 0.3
    model = FewShotRegressor().fit(x, y)
    mean, std = model.predict([[0], [1], [2]], return_std=True)
    assert mean == pytest.approx([0.1, 10.1, 20.1], abs=0.1)
    assert [model.loo_rmse_, *std] == pytest.approx([0.3] * 4, abs=0.06)


def test_a_class_of_weight_0_stays_and_is_never_predicted():
    x, y = np.arange(6.0)[:, None], np.array([*"aabbcc"])
    model = FewShotClassifier().fit(x, y, [1, 1, 0, 0, 1, 1])
    without = FewShotClassifier().fit(x[y != "b"], y[y != "b"])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.predict(x).tolist() == [*"aaaccc"]
    np.testing.assert_allclose(model.predict_proba(x), np.insert(without.predict_proba(x), 1, 0, 1))
    assert model.fit(x, y).predict(x).tolist() == y.tolist()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("constant", [0.3, -1234.56])
def test_a_column_that_is_constant_but_for_rounding(dtype, constant):
    x, y, query, _ = few("wine")
    rows = np.insert(np.vstack([x, query]), 0, constant, 1).astype(dtype)
    model = FewShotClassifier(scaling="standard")
    expected = model.fit(rows[:15], y).predict_proba(rows[15:])
    rows[3, 0] = np.nextafter(rows[3, 0], dtype(1))
    rows[15:, 0] = rows[3, 0]
    np.testing.assert_allclose(model.fit(rows[:15], y).predict_proba(rows[15:]), expected)


def test_zeros_but_for_rounding_are_constant_and_a_tiny_quantity_is_not():
    x, y = np.array([[0, 1e-20], [0.1 + 0.2 - 0.3, 2e-20], [0, 8e-20], [0, 9e-20]]), [0, 0, 1, 1]
    model = FewShotClassifier(scaling="standard").fit(x, y)
    np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(x * [0, 1]))
    assert model.predict(x).tolist() == y


@pytest.mark.parametrize("origin", [1e7, 1.7e12])  # whole numbers a float32 step apart; times
def test_a_small_step_in_a_large_column_still_counts(origin):
    x, y = origin + np.array([[0.0], [0], [1], [1]]), [0, 0, 1, 1]
    assert FewShotClassifier(scaling="standard").fit(x, y).predict(x).tolist() == y


def test_torchs_default_device_does_not_matter():
    x, y, query, _ = few("iris")

    def answers():
        classifier, regressor = FewShotClassifier().fit(x, y), FewShotRegressor().fit(x, y)
        labels, means = classifier.predict(query), regressor.predict(query)
        return np.column_stack([labels, means, classifier.predict_proba(query)])

    with torch.device("meta"):
        elsewhere = answers()
    np.testing.assert_array_equal(elsewhere, answers())


def test_predictions_keep_nothing_of_a_block_and_solve_for_no_unasked_variance(monkeypatch):
    x, y, query, _ = few("iris")
    model, blocks = FewShotRegressor().fit(x, y), []
    expected, mean = model.predict(query), AveragedSolver.mean

    def watched(self, block):
        assert all(earlier() is None for earlier in blocks)
        blocks.append(weakref.ref(result := mean(self, block)))
        return result

    monkeypatch.setattr("fastvrf.estimators.calibrated_predictor.QUERY_BLOCK", 50)
    monkeypatch.setattr(AveragedSolver, "mean", watched)
    monkeypatch.delattr(torch.linalg, "solve_triangular")
    np.testing.assert_allclose(model.predict(query), expected)
    assert len(blocks) == 3


def test_units_origin_and_constant_columns_do_not_matter():
    x, y, query, _ = few("iris")

    def move(rows):
        return np.hstack([1e-6 * rows + 1.0, np.full((len(rows), 1), 0.1)])

    moved = FewShotRegressor().fit(move(x), y).predict(move(query))
    np.testing.assert_allclose(moved, FewShotRegressor().fit(x, y).predict(query), atol=1e-6)


def test_examples_that_say_nothing():
    assert FewShotClassifier().fit(np.ones((4, 2)), [0, 0, 1, 1]).predict_proba([[1, 1]])[0] == (
        pytest.approx([0.5, 0.5])
    )
    assert FewShotRegressor().fit([[0], [1], [2]], [7, 7, 7]).predict([[9]]) == pytest.approx(7)


def test_given_settings_are_kept_in_a_pipeline():
    x, y, *_ = few("wine", shot=10)
    model = FewShotClassifier(bandwidth=0.8, ridge=0.05, scaling="standard")
    assert cross_val_score(make_pipeline(PCA(8), model), x, y, cv=2).mean() > 0.7
    model.fit(x, y)
    assert (model.bandwidth_, model.ridge_, model.scaling_) == (0.8, 0.05, "standard")


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"ridge": 0}, {}, "ridge is 0"),
        ({"bandwidth": "auto"}, {}, "bandwidth is 'auto'"),
        ({"scaling": "minmax"}, {}, "scaling is 'minmax'"),
        ({"run": "absent"}, {}, "absent is not a run"),
        ({}, {"sample_weight": [1, -1]}, "must not be negative"),
        ({}, {"X": [[0.0], [1e200]]}, "below 1e100"),
        ({}, {"X": np.ones((10**6 + 1, 1)), "y": np.arange(10**6 + 1) % 2}, "than 1,000,000"),
        ({}, {"X": np.ones((16_385, 1)), "y": np.arange(16_385)}, "the limit is 16,384"),
    ],
)
def test_refusals(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        FewShotClassifier(**parameters).fit(**{"X": [[0.0], [1.0]], "y": [0, 1]} | arguments)


@pytest.mark.parametrize("far", [1e10, 9.97e36])  # as files mark missing values
def test_a_far_query_leaves_the_others_alone(far):
    x, y, query, _ = few("iris")
    model = FewShotClassifier().fit(x, y)
    among = model.predict_proba(np.vstack([query, [far, 0, 0, 0]]))
    np.testing.assert_allclose(among[:-1], model.predict_proba(query), atol=1e-10)
    assert among[-1].max() < 0.5
    one_process = FewShotClassifier(bandwidth=1).fit(x, y)
    np.testing.assert_allclose(one_process.predict_proba([[far, 0, 0, 0]]), 1 / 3)

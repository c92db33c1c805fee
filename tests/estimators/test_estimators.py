import doctest

import numpy as np
import pytest
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastvrf.estimators import FewShotClassifier, FewShotRegressor, classifier, regressor


def few(name, shot=5, seed=0):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(y))
    seen = np.concatenate([order[y[order] == label][:shot] for label in np.unique(y)])
    return x[seen], y[seen], np.delete(x, seen, 0), np.delete(y, seen)


@parametrize_with_checks([FewShotClassifier(), FewShotRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("module", [classifier, regressor])
def test_docstring_examples(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize(
    ("name", "standardised", "least"),
    [("digits", False, 0.83), ("iris", False, 0.9), ("wine", True, 0.9)],
)
def test_the_scaling_is_decided_from_the_data(name, standardised, least):
    x, y, query, truth = few(name)
    model = FewShotClassifier().fit(x, y)
    assert (model.scaling_ == "standard") == standardised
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


def test_repeats_cannot_validate_themselves():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(30, 4)), np.arange(30) % 3
    assert FewShotClassifier().fit(np.tile(x, (3, 1)), np.tile(y, 3)).loo_accuracy_ < 0.6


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
        ({}, {"X": np.ones((10_001, 1)), "y": np.arange(10_001) % 2}, "more than 10,000"),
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
    np.testing.assert_allclose(among[-1], 1 / 3)

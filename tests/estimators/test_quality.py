"""Lengthscales, unlabeled inputs, class weights, confidence at one shot, and rejection."""

import numpy as np
import pytest
import torch

from fastvrf.estimators import FewShotClassifier, FewShotRegressor
from fastvrf.estimators.hyperparameters import FixedHyperparameters
from fastvrf.estimators.search import best_single_process
from fastvrf.estimators.support_set import merge_examples


def clusters(classes, each, width, spread, seed=0):
    y = np.repeat(classes, each)
    centers = np.random.default_rng(99).normal(size=(y.max() + 1, width))
    return centers[y] + spread * np.random.default_rng(seed).normal(size=(len(y), width)), y


@pytest.mark.parametrize("ridge", [None, 0.01])
def test_a_quantity_gets_a_lengthscale_for_each_column(ridge):
    x = np.random.default_rng(0).normal(size=(600, 6))
    y = np.sin(3 * x[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=600)
    with torch.inference_mode():
        model = FewShotRegressor(ridge=ridge).fit(x[:150], y[:150])
    given = FewShotRegressor(bandwidth=0.5).fit(x[:150], y[:150])
    assert model.score(x[150:], y[150:]) > 0.93 > 0.6 > given.score(x[150:], y[150:])
    assert ridge in (None, model.ridge_)
    assert (type(model.bandwidth_), given.bandwidth_) == (float, 0.5)


def test_classes_get_them_only_on_evidence():
    x = np.random.default_rng(0).normal(size=(1150, 8))
    y = x[:, 0] * x[:, 1] > 0
    assert FewShotClassifier().fit(x[:150], y[:150]).score(x[150:], y[150:]) > 0.9
    alike = FewShotClassifier().fit(x[:150], x[:150].sum(1) > 0)
    assert alike.to_record().values["settings"]["stretches"] is None


def test_a_columns_features_share_a_lengthscale():
    x = np.random.default_rng(0).normal(size=(80, 4))
    support, groups = merge_examples(x, np.sin(3 * x[:, 0])), torch.tensor([0, 1, 1, 1])
    first, *others = best_single_process(support, FixedHyperparameters(), groups).stretches
    assert first < others[0] == others[1] == others[2]


def test_two_embeddings_do_not_pass_for_columns_in_different_units():
    model = FewShotClassifier().fit(*clusters(range(2), 1, 256, 1))
    assert model.score(*clusters(range(2), 100, 256, 1, seed=1)) > 0.99


@pytest.mark.parametrize(("pool", "least"), [(range(30), 0.1), (range(3), -0.01)])
def test_unlabeled_inputs_help_and_a_pool_of_few_classes_does_no_harm(pool, least):
    examples, new = clusters(range(30), 1, 64, 1.5), clusters(range(30), 30, 64, 1.5, seed=1)
    unlabeled, _ = clusters(pool, 900 // len(pool), 64, 1.5, seed=2)
    plain = FewShotClassifier().fit(*examples).score(*new)
    assert FewShotClassifier().fit(*examples, unlabeled=unlabeled).score(*new) > plain + least


def test_class_weights_multiply_the_probabilities():
    x, y = clusters([0] * 9 + [1, 2, 2], 3, 2, 1)
    plain = FewShotClassifier().fit(x, y).predict_proba(x)
    for given, weights in [("balanced", 1 / np.array([9, 1, 2])), ({2: 5}, [1, 1, 5])]:
        expected = plain * weights / (plain @ weights)[:, None]
        np.testing.assert_allclose(
            FewShotClassifier(class_weight=given).fit(x, y).predict_proba(x), expected
        )
    for bad in ("even", {0: -1}, {"0": 2}):
        with pytest.raises(ValueError, match="class_weight"):
            FewShotClassifier(class_weight=bad).fit(x, y)


@pytest.mark.parametrize(("classes", "width", "spread"), [(150, 64, 0.6), (20, 16, 1), (5, 8, 1)])
def test_confidence_at_one_shot_is_near_the_accuracy(classes, width, spread):
    gaps, new = [], clusters(range(classes), 10, width, spread, seed=50)
    for seed in range(5):
        model = FewShotClassifier().fit(*clusters(range(classes), 1, width, spread, seed))
        gaps.append(model.predict_proba(new[0]).max(1).mean() - model.score(*new))
    assert abs(np.mean(gaps)) < 0.12


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_rejection_loses_about_its_rate_and_catches_strangers(rate):
    model = FewShotClassifier().fit(*clusters(range(10), 30, 32, 0.4), np.full(300, 2))
    members, _ = clusters(range(10), 300, 32, 0.4, seed=1)
    assert model.reject(members, rate).mean() == pytest.approx(rate, rel=0.5)
    assert model.reject(clusters(range(10, 20), 10, 32, 0.4)[0], rate).all()


def test_a_regressor_suggests_rows_far_from_its_examples():
    x = np.linspace(0, 1, 8)[:, None]
    model = FewShotRegressor().fit(x, np.sin(5 * x[:, 0]))
    assert model.suggest([[0.5], [2], [1.1]], 2).tolist() == [1, 2]
    with pytest.raises(ValueError, match="count is 0"):
        model.suggest(x, 0)

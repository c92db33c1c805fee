"""The average of several processes, on laws that each of its members is there for."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

from fastvrf.estimators import FewShotClassifier, FewShotRegressor
from fastvrf.estimators.ridge_process import TargetProcess


def rows(n, seed, width=4):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, width)), random.normal(size=n)


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def share_of(model, words):
    return sum(share for name, share in model.kernels_.items() if words in name)


@pytest.mark.parametrize("seed", range(3))
def test_a_line_goes_on_far_beyond_the_examples(seed):
    x, noise = rows(40, seed)
    model = FewShotRegressor().fit(x, 3 * x[:, 0] + 0.3 * noise)
    far = [[-20, 0, 0, 0], [20, 0, 0, 0]]
    mean, std = model.predict(far, return_std=True)
    np.testing.assert_allclose(mean, [-60, 60], rtol=0.1)
    np.testing.assert_allclose(model.predict(far), mean)
    assert std.min() > model.predict(x, return_std=True)[1].max()
    assert sum(model.kernels_.values()) == pytest.approx(1)


def test_a_far_value_in_a_column_that_tells_nothing_changes_little():
    x, noise = rows(40, 0)
    model = FewShotRegressor().fit(x, 3 * x[:, 0] + 0.3 * noise)
    np.testing.assert_allclose(model.predict([[1, 500, 0, 0], [1, 0, -1e9, 0]]), 3, atol=0.6)


def test_a_curve_is_not_continued_as_a_line():
    x, noise = rows(100, 0, width=2)
    model = FewShotRegressor().fit(x, np.tanh(4 * x[:, 0]) + 0.02 * noise)
    np.testing.assert_allclose(model.predict([[30, 0], [-30, 0]]), [1, -1], atol=0.3)


@pytest.mark.parametrize("zeros", [False, True])
def test_a_skewed_target_is_fitted_by_its_logarithm(zeros):
    (x, noise), (query, new_noise) = rows(80, 0), rows(2000, 1)
    y, truth = (np.exp(5 + a[:, 0] + 0.3 * b) for a, b in [(x, noise), (query, new_noise)])
    if zeros:
        y[y.argmin()] = 0
    model = FewShotRegressor().fit(x, y)
    mean, std = model.predict(query, return_std=True)
    assert share_of(model, "logarithm") > 0.7
    assert np.mean(mean - 1.96 * std < 0) < 0.1
    assert np.mean(abs(mean - truth) < 1.96 * std) == pytest.approx(0.95, abs=0.03)
    assert mean.mean() == pytest.approx(truth.mean(), rel=0.15)


def test_a_skewed_target_that_is_linear_keeps_its_own_scale():
    x, noise = rows(80, 0)
    x = np.exp(x)
    model = FewShotRegressor().fit(x, 1 + x[:, 0] + x[:, 1] + 0.02 * noise)
    assert share_of(model, "logarithm") < 0.1


def test_thresholds_are_found_by_steps():
    (x, noise), (query, _) = rows(300, 0), rows(1000, 1)

    def law(x):
        return (x[:, 0] > 0) + 2.0 * (x[:, 1] > 0.7) - (x[:, 2] > -0.3)

    model = FewShotRegressor().fit(x, law(x) + 0.05 * noise)
    assert share_of(model, "steps") > 0.5
    assert rmse(model, query, law(query)) < 0.3 * law(query).std()


@pytest.mark.parametrize("offset", [0, -4])
def test_probabilities_are_as_good_as_logistic_regressions_on_its_own_law(offset):
    losses = []
    for seed in range(3):
        x, _ = rows(2200, seed)
        y = np.random.default_rng(seed + 9).random(2200) < expit(offset + 2 * x[:, 0] - x[:, 1])
        models = [FewShotClassifier(), LogisticRegressionCV(cv=3, scoring="neg_log_loss")]
        fitted = [model.fit(x[:200], y[:200]) for model in models]
        losses.append([log_loss(y[200:], model.predict_proba(x[200:])) for model in fitted])
    ours, theirs = np.mean(losses, 0)
    assert ours < 1.05 * theirs


def test_a_table_that_came_many_times_is_no_more_certain():
    x, noise = rows(60, 0, width=20)
    y = x[:, 0] + noise > 0
    once = FewShotClassifier().fit(x, y)
    often = FewShotClassifier().fit(np.tile(x, (5, 1)), np.tile(y, 5))
    query, _ = rows(100, 1, width=20)
    np.testing.assert_allclose(often.predict_proba(query), once.predict_proba(query), atol=1e-6)
    assert often.loo_accuracy_ == pytest.approx(once.loo_accuracy_)


def test_a_constant_output_leaves_the_others_bands_alone():
    x, _ = rows(200, 0, width=2)
    models = [
        FewShotRegressor().fit(x, np.c_[np.sin(3 * x[:, 0]), np.full(200, c)]) for c in (0, 0.1)
    ]
    zero, other = (model.predict([[50, 0]], return_std=True)[1][0, 0] for model in models)
    assert other == pytest.approx(zero, rel=1e-3)


def test_one_huge_target_leaves_the_members_variances_in_proportion():
    (x, noise), (query, _) = rows(200, 0, width=2), rows(500, 1, width=2)
    x[0, 0] = 5
    y = np.exp(x[:, 0] + 0.2 * noise)
    solver = FewShotRegressor().fit(x, y)._predictor.solver
    logarithm = next(each for each in solver.members if "logarithm" in each.describe())
    plain = TargetProcess.fit(solver.support, logarithm.hyperparameters)
    ordinary = solver.support.rows(solver.support.y[:, 0].argsort()[:-1])

    def proportion(support):
        first, second = (
            member.refitted(support).predict(torch.from_numpy(query)).variance
            for member in (logarithm, plain)
        )
        return (first / second).median()

    assert proportion(solver.support) / proportion(ordinary) == pytest.approx(1, abs=0.1)


def test_more_rows_keep_fewer_members(monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.candidates.COMPARED", 60)
    monkeypatch.setattr("fastvrf.estimators.candidates.MOST_ENTRIES", 2 * 150**2)
    x, noise = rows(150, 0)
    y = np.sin(2 * x[:, 0]) + 0.1 * noise
    regressor, classifier = FewShotRegressor().fit(x, y), FewShotClassifier().fit(x, y > 0)
    assert len(regressor.kernels_) == len(classifier.kernels_) == 2
    assert len(regressor.last_validation().truth) == 150
    assert regressor.loo_rmse_ < 0.15
    assert classifier.loo_accuracy_ > 0.88


def test_a_curve_goes_on_just_outside_the_examples():
    random = np.random.default_rng(0)
    x, query = random.random((200, 2)), random.random((500, 2)) * [0.2, 1] + [1.1, 0]
    y, truth = (
        3 * a[:, 0] * np.sin(3 * a[:, 1]) + 0.05 * random.normal(size=len(a)) for a in (x, query)
    )
    mean, std = FewShotRegressor().fit(x, y).predict(query, return_std=True)
    assert np.sqrt(np.mean((mean - truth) ** 2)) < 0.2
    assert np.mean(abs(mean - truth) < 1.96 * std) > 0.9


def test_rows_that_recur_by_chance_are_evidence():
    x = np.random.default_rng(0).integers(2, size=(5000, 4))
    y = x[:, 0] * x[:, 1]
    assert log_loss(y, FewShotClassifier().fit(x, y).predict_proba(x)) < 0.002


def test_variances_from_some_of_the_points_give_nearly_the_exact_probabilities(monkeypatch):
    x, noise = rows(200, 0)
    y = x[:, 0] * x[:, 1] + 0.3 * noise > 0
    query, _ = rows(300, 1)
    exact = FewShotClassifier().fit(x, y).predict_proba(query)
    monkeypatch.setattr("fastvrf.estimators.probit_process.VARIANCE_POINTS", 100)
    assert 0 < np.abs(FewShotClassifier().fit(x, y).predict_proba(query) - exact).mean() < 0.01


def test_a_tiny_ridge_and_a_huge_query():
    x, _ = rows(100, 0)
    assert FewShotRegressor(ridge=1e-16).fit(x, x[:, 0] ** 2).score(x, x[:, 0] ** 2) > 0.999
    with pytest.raises(ValueError, match="too large"):
        FewShotRegressor().fit(x, x[:, 0]).predict(1e200 * x, return_std=True)


def test_the_score_on_few_rows_is_near_the_error_on_new_ones():
    ratios = []
    for seed in range(12):
        x, noise = rows(530, seed, width=10)
        y = x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * noise
        model = FewShotRegressor().fit(x[:30], y[:30])
        ratios.append(model.loo_rmse_ / rmse(model, x[30:], y[30:]))
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)

"""The estimators on trained runs."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from fastvrf.cli import main
from fastvrf.estimators import FewShotClassifier, FewShotRegressor
from fastvrf.training import load_model

SINE = Path(__file__).parents[1] / "releases/0.2.0/runs/sine"
X, QUERY = np.linspace(-4, 4, 6)[:, None], np.array([[0.3], [2.0], [9.0]])
Y = 2 * np.sin(X)


def task(*arrays):
    return [torch.tensor(array, dtype=torch.float32)[None] for array in arrays]


@torch.no_grad()
def test_a_metavrf_runs_own_head_predicts_and_survives_pickling():
    model = pickle.loads(pickle.dumps(FewShotRegressor(run=SINE).fit(X, Y)))
    expected = load_model(SINE).predict(*task(X, Y, QUERY))[0]
    np.testing.assert_allclose(model.predict(QUERY), expected, atol=1e-3)
    errors = [
        load_model(SINE).predict(*task(np.delete(X, i, 0), np.delete(Y, i, 0), X[[i]])).item() - y
        for i, [y] in enumerate(Y)
    ]
    assert model.loo_rmse_ == pytest.approx(np.sqrt(np.mean(np.square(errors))), abs=1e-3)
    assert model.ridge_ is None


@torch.no_grad()
def test_a_dkt_run_gives_its_own_variance(dkt_run):
    mean, std = FewShotRegressor(run=dkt_run).fit(X, Y).predict(QUERY, return_std=True)
    expected, variance = load_model(dkt_run).predict_with_variance(*task(X, Y, QUERY))
    np.testing.assert_allclose(mean, expected[0], atol=1e-3)
    factors = std / variance[0].sqrt().numpy()
    np.testing.assert_allclose(factors, factors.mean(), rtol=1e-3)


def test_weights_settings_or_another_kind_of_target_use_the_backbone_alone():
    with torch.no_grad():
        x, query = (load_model(SINE).backbone(part[0]).double() for part in task(X, QUERY))
    weights = np.arange(1, 7)
    np.testing.assert_allclose(
        FewShotRegressor(run=SINE).fit(X, Y, weights).predict(QUERY),
        FewShotRegressor().fit(x.numpy(), Y, weights).predict(query.numpy()),
    )
    assert FewShotRegressor(run=SINE, ridge=0.5).fit(X, Y).ridge_ == 0.5
    assert FewShotClassifier(run=SINE).fit(X, X[:, 0] > 0).predict([[3.0]]) == [True]


@pytest.mark.parametrize("method", ["metavrf", "dkt"])
def test_images_in_their_own_shape(method, data, tmp_path):
    options = f"--method {method} --steps 1 --way 2 --tasks 1 --validations 0 --device cpu"
    run = tmp_path / "run"
    assert main(["train", "omniglot", f"--data={data}", f"--out={run}", *options.split()]) == 0
    images, y = np.random.default_rng(0).random((9, 1, 28, 28)), np.arange(6) % 3
    model = FewShotClassifier(run=run).fit(images[:6], np.array(list("abc"))[y])
    with torch.no_grad():
        logits = load_model(run).predict(*task(images[:6], np.eye(3)[y], images[6:]))[0]
    expected = (logits / model.to_record().tensors["scale"]).softmax(1)
    np.testing.assert_allclose(model.predict_proba(images[6:]), expected, atol=1e-3)
    with pytest.raises(ValueError, match=r"takes inputs of shape \[1, 28, 28\]"):
        FewShotClassifier(run=run).fit(X, y)
    np.testing.assert_array_equal(model.predict(images[:, 0]), model.predict(images))
    with pytest.raises(ValueError, match=r"has shape \[14, 56\]"):  # as channels last would be
        model.predict(images.reshape(9, 14, 56))
    with pytest.raises(ValueError, match=r"takes them in 0\.\.1"):
        model.predict(255 * images)


def test_a_far_query_leaves_the_others_alone_and_an_overflow_is_refused(dkt_run):
    for run in (SINE, dkt_run):
        model = FewShotRegressor(run=run).fit(X, Y)
        among = model.predict(np.vstack([QUERY, [1e8]]))
        np.testing.assert_allclose(among[:-1], model.predict(QUERY), atol=1e-3)
        with pytest.raises(ValueError, match="too large to predict from"):
            model.predict([[1e39]])

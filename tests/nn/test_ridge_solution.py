"""A stream whose batches change its kept factor answers as one that factors again."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch

from fastvrf._accuracy import rms
from fastvrf.nn import RandomFeatures, StreamingRidge, ridge_solution
from fastvrf.ops import panel_factor
from tests.nn.test_counted_rows import assert_same_rows, fitted_to
from tests.nn.test_streaming_ridge import rows
from tests.ops.problems import assert_same

BASES = 300  # two whole panels and a narrow one


@pytest.fixture
def small_factors_change(monkeypatch):
    """Let 300 features take as many rows between predictions as 2,700 do."""
    monkeypatch.setattr(ridge_solution, "MANY_FEATURES", BASES)
    monkeypatch.setattr(ridge_solution, "FEATURES_PER_ROW", 1)


@pytest.fixture
def factorings():
    with patch.object(ridge_solution, "factored", wraps=ridge_solution.factored) as spy:
        yield spy


@pytest.fixture
def model(small_factors_change):
    """A model whose factor has taken a batch, which no prediction has used."""
    model = fitted_to(RandomFeatures(3, BASES).double(), rows())
    model(rows()[0])
    model.update(*rows(10))
    return model


def assert_answers_for_its_sums(model):
    assert_same_rows(model, copy.deepcopy(model))


@pytest.mark.parametrize(("bases", "expected"), [(2047, 2), (2048, 1)])
def test_a_small_batch_on_many_features_does_not_factor_again(bases, expected, factorings):
    model = fitted_to(RandomFeatures(3, bases).double(), rows())
    model(rows()[0])
    model.update(*rows())
    model(rows()[0])
    assert factorings.call_count == expected
    assert_answers_for_its_sums(model)


@pytest.mark.parametrize("backend", ["cpu", "torch", "reference"])
def test_batches_of_any_size_weights_and_classes(backend, small_factors_change, factorings):
    model = fitted_to(RandomFeatures(3, BASES, backend=backend).double(), rows())
    model(rows()[0])
    for size, outputs in [(1, 2), (0, 3), (150, 1), (20, 140)]:
        model.update(*rows(size, outputs), torch.randint(3, (size,)))
        factorings.reset_mock()
        model(rows()[0])
        factorings.assert_not_called()
        assert_answers_for_its_sums(model)


@pytest.mark.parametrize("ridge", [1.0, 1e-8])
def test_hundreds_of_stages_are_as_accurate_as_one_factor(ridge, small_factors_change, factorings):
    features = RandomFeatures(3, BASES).double()
    model = StreamingRidge(features, ridge)
    x, y = rows(600)
    query = rows(100)[0]
    weights = torch.randn(600).double().mul(3).exp()
    for stage in torch.arange(600).split(3):
        model.update(x[stage], y[stage], weights[stage])
        ours = model(query)
    assert factorings.call_count == 1

    roots = weights.sqrt()[:, None]
    left, values, right = torch.linalg.svd(roots * features(x), full_matrices=False)
    shrunk = (values / (values.square() + ridge))[:, None] * (left.T @ (roots * y))
    truth = features(query) @ right.T @ shrunk
    assert rms(ours - truth) < 2 * rms(copy.deepcopy(model)(query) - truth)


@pytest.mark.parametrize(
    ("ridge", "heavy"),
    [(1e-3, slice(0)), (1e-9, slice(0)), (1.0, slice(20, None, 200)), (1.0, slice(750, 765))],
    ids=["plain", "tiny ridge", "heavy rows", "heavy batch"],
)
def test_float32_stages_err_about_as_their_features_do(ridge, heavy, small_factors_change):
    features = RandomFeatures(3, BASES)
    model = StreamingRidge(features, ridge)
    x, y = (part.float() for part in rows(1500))
    query = torch.randn(100, 3)
    weights = torch.ones(1500)
    weights[heavy] = 1e5
    for stage in torch.arange(1500).split(15):
        model.update(x[stage], y[stage], weights[stage])
        ours = model(query)

    wide = StreamingRidge(features, ridge).double()
    wide.update(x.double(), y.double(), weights.double())
    truth = wide(query.double())
    assert rms(ours - truth) < 2 * rms(copy.deepcopy(model)(query) - truth)


@pytest.mark.parametrize("ridge", [1.0, 100.0])
@pytest.mark.parametrize("quiet_output", [0.0, 1e6], ids=["alone", "beside a large output"])
def test_recurring_points_with_other_targets(ridge, quiet_output, small_factors_change, factorings):
    """The large residuals of such rows magnify the rounding of float32 products."""
    model = StreamingRidge(RandomFeatures(16, BASES, activation="relu"), ridge)
    x = torch.randn(15, 16)
    query = torch.randn(100, 16)
    for _ in range(100):
        model.update(x, torch.cat([torch.randn(15, 1), quiet_output * x[:, :1]], 1))
        ours = model(query)[:, 0]
    assert factorings.call_count <= 2

    fresh = copy.deepcopy(model)
    expected = fresh(query)[:, 0]
    assert rms(ours - expected) < 5e-6 * rms(expected)
    torch.testing.assert_close(model.variance(query), fresh.variance(query), rtol=1e-5, atol=0)


@pytest.mark.parametrize("is_shared", [False, True], ids=["own rows", "shared rows"])
def test_ordinary_float32_stages_pass_their_check(is_shared, small_factors_change, factorings):
    model = StreamingRidge(RandomFeatures(64, BASES, activation="relu"), 100.0)
    query = torch.randn(10, 64)
    if is_shared:
        model.shared.grow(BASES, 1)
        model.shared.add(model.features(query), query[:, :1], None)
    for outputs in range(1, 11):
        x = torch.randn(15, 64)
        model.update(x, x[:, :outputs])
        model(query)
    assert factorings.call_count == 1


def test_a_stream_that_stops_predicting_stops_changing_its_factor(model):
    with patch.object(panel_factor, "add_rows", wraps=panel_factor.add_rows) as changes:
        for _ in range(20):
            model.update(*rows(10))
    assert changes.call_count == 1  # a third would cost more than a new factor
    assert_answers_for_its_sums(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, other: model.merge(other),
        lambda model, other: model.load_state_dict(other.state_dict()),
        lambda model, other: setattr(model, "ridge", 5.0),
        lambda model, other: model.choose_ridge([5.0]),
        lambda model, other: model.own.moments.mul_(2),
        lambda model, other: model.update(*rows(200)),
        lambda model, other: model.update(*rows(1100)),
    ],
    ids=["merge", "load", "ridge", "choice", "in place", "large batch", "batch summed apart"],
)
def test_no_other_change_leaves_an_old_factor_in_use(model, change):
    change(model, fitted_to(model.features, rows()))
    model.update(*rows(10))
    assert_answers_for_its_sums(model)


def test_choosing_the_same_ridge_keeps_the_factor(model, factorings):
    model.choose_ridge([model.ridge])
    model(rows()[0])
    factorings.assert_not_called()


def test_ctrl_c_during_a_change_leaves_the_batch_whole(model):
    first_panel = panel_factor.reflection_of

    def interrupted(panel, options):
        if panel.shape[1] < 128:
            raise KeyboardInterrupt
        return first_panel(panel, options)

    with patch.object(panel_factor, "reflection_of", interrupted), pytest.raises(KeyboardInterrupt):
        model.update(*rows(10))
    assert model.count == 80
    assert_answers_for_its_sums(model)


def test_a_graph_outlives_later_batches(model):
    query = rows(4)[0].requires_grad_()
    before = copy.deepcopy(model)
    ours, expected = (each(query).sum() + each.variance(query).sum() for each in (model, before))
    with torch.inference_mode():
        model.update(*rows(10))
        model(rows()[0])
    assert_same(torch.autograd.grad(ours, query), torch.autograd.grad(expected, query))
    assert torch.autograd.gradcheck(lambda q: (model(q), model.variance(q)), query)


def test_no_gradient_reaches_the_rows_and_they_are_left_alone(model):
    x, y = (part.requires_grad_() for part in rows(1))
    before = y.detach().clone()
    model.update(x, y)
    assert not model(rows()[0]).requires_grad
    assert torch.equal(y, before)


def test_threads_change_and_use_the_factor_at_once(model):
    batch = rows(10)
    expected = copy.deepcopy(model)
    expected.update(*batch, torch.full((10,), 24))

    def work(_):
        model.update(*batch)
        return model.variance(batch[0])

    with ThreadPoolExecutor(4) as pool:
        variances = torch.stack(list(pool.map(work, range(24))))
    assert_same(variances.amin(0), expected.variance(batch[0]))
    assert_same(model(batch[0]), expected(batch[0]))


def test_a_pickle_holds_no_factor(model):
    saved = io.BytesIO()
    torch.save(model, saved)
    assert saved.tell() < 1.1 * model.own.moments.nbytes
    assert_same_rows(pickle.loads(pickle.dumps(model)), model)


def test_a_compiled_model_follows_its_factor(model):
    compiled = torch.compile(model, backend="eager")
    query = rows()[0]
    for _ in range(2):
        assert_same(compiled(query), copy.deepcopy(model)(query))
        model.update(*rows(10))

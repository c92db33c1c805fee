import copy
import math
import os
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.nn import functional as F

import fastvrf
from fastvrf._accuracy import rms
from fastvrf.nn import RandomFeatures, StreamingRidge
from tests.cli.test_processes import torchrun
from tests.ops.problems import assert_same

HERE = Path(__file__).parent


def rows(n=60, outputs=2):
    x = torch.randn(n, 3, dtype=torch.float64)
    return x, x[:, :1].sin() + 0.3 * torch.randn(n, outputs, dtype=torch.float64)


def fitted(bases=16, **options):
    model = StreamingRidge(RandomFeatures(3, bases, **options).double(), 0.3)
    model.update(*rows())
    return model


@pytest.mark.parametrize(
    "options", [{}, {"kind": "hadamard", "activation": "sincos"}, {"activation": "relu"}], ids=str
)
@pytest.mark.parametrize("bases", [16, 300])
def test_it_agrees_with_scikit_learn(options, bases):
    linear = pytest.importorskip("sklearn.linear_model")
    features, (x, y) = RandomFeatures(3, bases, **options).double(), rows(2200)
    model, weights = StreamingRidge(features, 0.3), torch.randint(3, (2200,))
    z, query = features(x), torch.randn(2, 600, 3, dtype=torch.float64)
    theirs = linear.Ridge(0.3, fit_intercept=False).fit(z, y, weights)
    x[weights == 0] = math.nan
    for some in torch.randperm(2200).split([1, 0, 199, 2000]):
        model.update(x[some], y[some], weights[some])
    assert model.count == weights.count_nonzero()
    assert_same(model(query), features(query) @ torch.from_numpy(theirs.coef_).T)
    inverse = torch.linalg.inv(z.T * weights @ z + 0.3 * torch.eye(bases).double())
    assert_same(model.variance(query), 0.3 * (features(query) @ inverse * features(query)).sum(-1))


def test_many_float32_rows_in_any_order_are_as_accurate_as_one_fit():
    features, (x, y) = RandomFeatures(3, 64, lengthscale=3.0), (t.float() for t in rows(10**6))
    model, query = StreamingRidge(features, 1e-3), x[:500]
    for some in x[:, 0].argsort().split(7777):
        model.update(x[some], y[some])
    single = fastvrf.rff_krr(x, y, query, features.omega, features.bias, 1e-3)
    wide = copy.deepcopy(features).double()
    truth = fastvrf.rff_krr(x.double(), y.double(), query.double(), wide.omega, wide.bias, 1e-3)
    assert rms(model(query) - truth) < 1.2 * rms(single - truth)


def test_classes_grow_and_models_merge():
    features, x = RandomFeatures(3, 16).double(), rows()[0]
    labels, (first, second, whole) = (
        torch.arange(60) // 12,
        (StreamingRidge(features) for _ in "abc"),
    )
    whole.update(x, F.one_hot(labels))
    for model, some in [(first, slice(12, 24)), (second, slice(24, 60)), (first, slice(12))]:
        model.update(x[some], F.one_hot(labels[some]))
        assert model(x).shape == (60, 2 if model is first else 5)
    first.merge(second)
    first.all_reduce()  # alone, there is nothing to add
    assert (first.count, second.count) == (60, 36)
    assert_same((first(x), first.variance(x)), (whole(x), whole.variance(x)))


@pytest.mark.parametrize(("n", "bases"), [(60, 16), (60, 200), (400, 200)])
def test_the_ridge_is_that_of_generalized_cross_validation(n, bases):
    features, (x, y) = RandomFeatures(3, bases).double(), rows(n)
    model, z, ridges = StreamingRidge(features), features(x), torch.logspace(-5, 2, 29).tolist()
    model.update(x, y)

    def score(ridge):
        rest = ridge * torch.linalg.inv(z @ z.T + ridge * torch.eye(n).double())
        return (rest @ y).square().sum() / rest.trace() ** 2

    before, best = model(x), min(ridges, key=score)
    assert ridges[0] < best < ridges[-1]
    assert model.choose_ridge(ridges) == model.ridge == best
    assert not torch.allclose(model(x), before)
    assert_same(model(x), fastvrf.rff_krr(x, y, x, features.omega, features.bias, best))


def test_the_state_does_not_grow_and_restores_all():
    model, (x, y) = fitted(), rows(5000)
    size = len(safetensors.torch.save(model.state_dict()))
    model.update(x, y)
    content = safetensors.torch.save(model.state_dict())
    assert len(content) == size
    other = StreamingRidge(RandomFeatures(3, 16).double())
    other.update(x, torch.ones(5000, 7).double())
    other(x)
    other.load_state_dict(safetensors.torch.load(content))
    for copied in (other, pickle.loads(pickle.dumps(model))):
        assert (copied.ridge, copied.count) == (0.3, 5060)
        assert_same(copied(x), model(x))


def test_a_stored_state_dict_predicts_as_it_did():
    state, x, expected = torch.load(HERE / "format-2" / "streaming.pt")
    model = StreamingRidge(RandomFeatures(3, 8))
    model.load_state_dict(state)
    torch.testing.assert_close((model(x), model.variance(x)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_conversion_leaves_the_sums_whole(dtype):
    model, x = fitted(), rows()[0]
    moments, expected = model.own.moments.clone(), model(x)
    assert model.to(dtype)(x.to(dtype)).dtype == model.variance(x.to(dtype)).dtype == dtype
    assert torch.equal(model.own.moments, moments)
    assert (model(x.to(dtype)) - expected).abs().max() < 0.1


def test_queries_have_gradients_even_after_inference_mode():
    model = fitted()
    with torch.inference_mode():
        model.update(*rows(outputs=4))
        model(rows()[0])
    query = rows(4)[0].requires_grad_()
    assert torch.autograd.gradcheck(lambda q: (model(q), model.variance(q)), query)
    model.update(*rows())


def test_a_model_made_in_inference_mode_has_gradients_and_loads():
    features = RandomFeatures(3, 16).double()
    with torch.inference_mode():
        model = StreamingRidge(features)
    model.update(*rows())
    model.load_state_dict(model.state_dict())
    assert torch.autograd.gradcheck(model, rows(4)[0].requires_grad_())


def test_learned_features_are_frozen():
    features, (x, y) = RandomFeatures(3, 16, learn_lengthscale=True).double(), rows()
    model = StreamingRidge(features)
    model.update(x, y)
    expected = model(x)
    features.log_lengthscale.data += 1
    assert torch.equal(model(x), expected)
    assert features.log_lengthscale.requires_grad


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m, x, y: m.update(x.log(), y), "x must be finite"),
        (lambda m, x, y: m.update(x, y / 0), "y must be finite"),
        (lambda m, x, y: m.update(x, y, -x[:, 0]), "sample_weight has a negative"),
        (lambda m, x, y: m.update(x, y[:, 0]), "y has shape"),
        (lambda m, x, y: m.update(x, y[1:]), "y has 59 points"),
        (lambda m, x, y: m.update(x[:, 1:], y), r"^x .* 3"),
        (lambda m, x, y: m.update(x[None], y), r"must be \[n, d\]"),
        (lambda m, x, y: m.update(x.float(), y.float()), r"^x .*float64"),
        (lambda m, x, y: m.merge(fitted()), "different features"),
        (lambda m, x, y: m.load_state_dict(fitted(8).state_dict()), "same sizes"),
        (lambda m, x, y: m.variance(x[:, 1:]), "query has width 2"),
        (lambda m, x, y: m.merge(m), "count twice"),
        (lambda m, x, y: m.choose_ridge([0, 1]), "above 0"),
        (lambda m, x, y: setattr(m, "ridge", -1), "above 0"),
        (lambda m, x, y: StreamingRidge(m.features)(x), "no rows"),
    ],
)
def test_a_refusal_loses_nothing(misuse, message):
    model = fitted()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        misuse(model, *rows(outputs=3))
    assert_same(model.state_dict(), before)


@pytest.mark.skipif(os.name != "posix", reason="names the loopback interface")
def test_two_processes_count_every_row_once():
    out, _ = torchrun(HERE.parents[1], "-m", "tests.nn.streaming_processes")
    assert out.count("36 rows") == 2

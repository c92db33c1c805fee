import math
from pathlib import Path

import pytest
import torch
from scipy import stats
from sklearn.gaussian_process.kernels import RBF, Matern

from fastvrf.nn import RandomFeatures, RidgeHead
from fastvrf.nn.random_features import KINDS
from fastvrf.nn.spectral_draws import orthogonal_draws

LENGTHSCALES = [0.7, 1.0, 2.0, 3.0]


@pytest.mark.parametrize("lengthscale", [1.5, LENGTHSCALES], ids=["shared", "per dimension"])
@pytest.mark.parametrize(
    ("kind", "nu"),
    [(kind, 2.5) for kind in KINDS] + [("matern", 0.5), ("matern", 1.5)],
)
def test_the_gram_estimates_the_exact_covariance(kind, nu, lengthscale):
    bases, x = 2**17, 0.6 * torch.randn(12, 4, dtype=torch.float64)
    features = RandomFeatures(4, bases, kind=kind, nu=nu, lengthscale=lengthscale).double()
    exact = Matern(lengthscale, nu=nu) if kind == "matern" else RBF(lengthscale)
    error = features.gram(x) - torch.from_numpy(exact(x.numpy()))
    # An entry's deviation is at most 1/√D. The closest two of these covariances differ by 15/√D.
    assert error.abs().max() < 4.5 / math.sqrt(bases)


def test_orthogonal_bases_have_less_variance():
    x = torch.randn(24, 16) / 4
    exact = (-torch.cdist(x, x).square() / 2).exp()

    def error(kind):
        grams = torch.stack([RandomFeatures(16, 64, kind=kind).gram(x) for _ in range(100)])
        return (grams - exact).square().mean()

    assert error("orthogonal") < 0.85 * error("gaussian")


@pytest.mark.parametrize(("bases", "width"), [(3, 8), (8, 8), (11, 8), (5, 1)])
def test_orthogonal_draws_are_normal_rows_at_right_angles(bases, width):
    draws = torch.stack([orthogonal_draws(bases, width) for _ in range(500)])
    assert draws.shape == (500, bases, width)
    block = draws[:, :width]
    assert (block @ block.mT).tril(-1).abs().max() < 1e-4
    assert stats.kstest(draws[:, 0, 0], "norm").pvalue > 1e-3
    assert stats.kstest(draws[:, -1].square().sum(-1), stats.chi2(width).cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 3, 5, 4), (0, 4)])
def test_features_follow_their_formula_at_any_rank(shape):
    features, x = RandomFeatures(4, 50, lengthscale=LENGTHSCALES), torch.randn(shape)
    phases = (x / torch.tensor(LENGTHSCALES)) @ features.draws.T + features.bias
    torch.testing.assert_close(features(x), 0.2 * phases.cos())


@pytest.mark.parametrize(
    ("options", "learned"),
    [
        ({}, set()),
        ({"learn_lengthscale": True}, {"log_lengthscale"}),
        ({"learn_bases": True}, {"draws", "bias"}),
    ],
)
def test_only_what_is_learned_is_a_parameter_and_all_is_saved(options, learned):
    features, x = RandomFeatures(4, 16, **options), torch.randn(5, 4, requires_grad=True)
    features(x).sum().backward()
    assert {name for name, _ in features.named_parameters()} == learned
    assert all(weight.grad.any() for weight in features.parameters())
    other = RandomFeatures(4, 16, lengthscale=3.0)
    other.load_state_dict(features.state_dict())
    assert torch.equal(other(x), features(x))


def test_hadamard_draws_are_saved_and_not_learned():
    features, other = (
        RandomFeatures(100, 70, kind="hadamard", learn_lengthscale=True) for _ in "ab"
    )
    other.load_state_dict(features.state_dict())
    x = torch.randn(5, 100)
    assert torch.equal(other(x), features(x))
    assert features.state_dict().keys() >= {"log_lengthscale", "draws", "signs", "lengths", "bias"}
    with pytest.raises(RuntimeError, match="size mismatch"):
        RandomFeatures(99, 70, kind="hadamard").load_state_dict(features.state_dict())
    assert features.bfloat16()(x).dtype == torch.bfloat16
    with pytest.raises(ValueError, match="learn_bases needs another kind"):
        RandomFeatures(4, 16, kind="hadamard", learn_bases=True)


def test_to_and_repr():
    features = RandomFeatures(4, 16, kind="matern", nu=1.5, learn_bases=True).to(torch.float64)
    assert features(torch.randn(3, 4, dtype=torch.float64)).dtype == torch.float64
    assert all(tensor.is_meta for tensor in features.to("meta").state_dict().values())
    assert repr(features) == (
        "RandomFeatures(width=4, bases=16, kind='matern', nu=1.5, "
        "learn_lengthscale=False, learn_bases=True)"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("width", 0),
        ("bases", 2.5),
        ("kind", "laplace"),
        ("nu", math.inf),
        ("lengthscale", 0.0),
        ("lengthscale", [1.0, 2.0]),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        RandomFeatures(**{"width": 4, "bases": 16, name: value})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_in_half_precision_it_feeds_a_linear_layer(dtype):
    layers = torch.nn.Sequential(RandomFeatures(4, 16), torch.nn.Linear(16, 2)).to(dtype)
    x = torch.randn(5, 4, dtype=dtype)
    result = layers(x)
    assert result.dtype == layers[0].gram(x).dtype == dtype
    torch.testing.assert_close(result.float(), layers.float()(x.float()), atol=0.02, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_have_the_asked_number_of_features_and_estimate_the_covariance(kind):
    bases, x = 2**17, 0.6 * torch.randn(12, 4, dtype=torch.float64)
    features = RandomFeatures(4, bases, kind=kind, activation="sincos").double()
    assert features(x).shape == (12, bases)
    assert features.bias is None
    exact = Matern(nu=2.5) if kind == "matern" else RBF()
    assert (features.gram(x) - torch.from_numpy(exact(x.numpy()))).abs().max() < 0.015


def test_relu_features_in_a_head():
    features = RandomFeatures(4, 30, activation="relu", learn_bases=True)
    x, y, head = torch.randn(6, 4), torch.randn(6, 2), RidgeHead(features)
    z = math.sqrt(2 / 30) * (x @ features.draws.T).relu()
    expected = z @ z.T @ torch.linalg.solve(z @ z.T + head.ridge * torch.eye(6), y)
    torch.testing.assert_close(head(x, y, x), expected, atol=1e-4, rtol=1e-4)
    assert "activation='relu'" in repr(features)


@pytest.mark.parametrize(
    ("activation", "message"), [("sincos", "bases is 7; .* even"), ("tanh", "activation is 'tanh'")]
)
def test_a_wrong_activation_is_named(activation, message):
    with pytest.raises(ValueError, match=message):
        RandomFeatures(4, 7, activation=activation)


def test_stored_state_dicts_of_hadamard_draws_and_pairs_give_the_same_features():
    x, stored = torch.load(Path(__file__).parent / "format-2" / "features.pt")
    for options, state, expected in stored:
        features = RandomFeatures(3, 8, **options)
        features.load_state_dict(state)
        torch.testing.assert_close(features(x), expected)

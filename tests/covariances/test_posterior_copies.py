"""A posterior answers for the kernel function that it was fitted with, or refuses."""

import pickle
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import fastvrf
from fastvrf.covariances import RBF, Covariance, Linear, Polynomial, SpectralMixture
from fastvrf.nn.learned_covariances import LearnedScale
from tests.ops.problems import assert_same

GENERATOR = torch.Generator().manual_seed(0)
X, Y, QUERY = (torch.randn(s, generator=GENERATOR).double() for s in [(12, 2), (12, 1), (5, 2)])


class Deep(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Tanh()).double()
        nn.init.eye_(self.layers[0].weight)
        self.p = p

    def forward(self, x, x2):
        return RBF(self.p)(self.layers(x), self.layers(x2))


@dataclass
class Stretched(Covariance):
    p: torch.Tensor

    def formula(self, x, x2):
        return RBF(1.0)(x * self.p, x2 * self.p)


KERNELS = {
    "rbf": RBF,
    "composite": lambda p: p[0] * RBF(p) * Polynomial(2, p[1]) + Linear() + p[1],
    "mixture": lambda p: SpectralMixture(p[:1], p[None], p[None]),
    "module": Deep,
    "learned": lambda p: LearnedScale(Deep(p)).double()(),
    "subclass": lambda p: 2.0 * Stretched(p),
}


def parameter():
    return nn.Parameter(torch.tensor([0.5, 1.5]).double())


def answers(posterior):
    return (
        *posterior.predict(QUERY),
        *posterior.leave_one_out(),
        posterior.sample(QUERY, 2, torch.Generator().manual_seed(0)),
        posterior.update(QUERY, QUERY[:, :1]).log_marginal(),
    )


@pytest.mark.parametrize("name", KERNELS)
def test_changes_in_place_do_not_reach_it_but_gradients_reach_them(name):
    p, noise, x, y, weights = parameter(), torch.tensor(0.1).double(), X + 0, Y + 0, Y[:, 0].exp()
    covariance = KERNELS[name](p)
    plain = fastvrf.reference.gp_predict(KERNELS[name](p), x, y, QUERY, 0.1, sample_weight=weights)
    posterior = fastvrf.gp_fit(covariance, x, y, noise.fill_(0.1), sample_weight=weights)
    before = answers(posterior)
    gradient = torch.autograd.grad(before[0].sum() + before[1].sum(), p)
    assert_same(gradient, torch.autograd.grad(plain.mean.sum() + plain.variance.sum(), p))
    with torch.no_grad():
        for tensor in (p, noise, x, y, weights):
            tensor.mul_(2)
        assert_same(answers(posterior), before)
        assert_same(answers(pickle.loads(pickle.dumps(posterior))), before)


def test_a_gradient_after_a_step_is_taken_at_the_fitted_values():
    p = parameter()
    expected = torch.autograd.grad(fastvrf.gp_predict(RBF(p), X, Y, QUERY, 0.1).mean.sum(), p)
    posterior = fastvrf.gp_fit(RBF(p), X, Y, 0.1)
    p.detach().mul_(2)
    assert_same(torch.autograd.grad(posterior.predict(QUERY).mean.sum(), p), expected)


@pytest.mark.parametrize(
    "ask",
    [
        lambda posterior: posterior.predict(QUERY),
        lambda posterior: posterior.sample(QUERY, 1),
        lambda posterior: posterior.leave_one_out(),
        lambda posterior: posterior.update(X, Y),
    ],
)
def test_a_function_whose_surroundings_have_changed_is_refused(ask):
    lengthscale = 1.0
    posterior = fastvrf.gp_fit(Linear() + (lambda a, b: RBF(lengthscale)(a, b)), X, Y, 0.1)
    posterior = posterior.update(QUERY.expand(3, 5, 2), QUERY[:, :1])
    ask(posterior)
    lengthscale = 1.0001
    with pytest.raises(ValueError, match="no longer gives the values"):
        ask(posterior)


def test_a_change_that_shows_only_at_added_points_is_refused():
    lengthscale = 1.0
    posterior = fastvrf.gp_fit(lambda a, b: RBF(lengthscale)(a, b), X[:1], Y[:1], 0.1)
    posterior = posterior.update(X[1:], Y[1:])
    lengthscale = 1.3
    with pytest.raises(ValueError, match="no longer gives the values"):
        posterior.predict(QUERY)


def test_a_change_that_shows_only_in_the_last_group_is_refused():
    scales = torch.ones(2).double()

    def by_group(a, b):
        return RBF(1.0)(a, b) * (a == b.mT) * scales[a.long()]

    x = (torch.arange(300) >= 280).double()[:, None]
    posterior = fastvrf.gp_fit(by_group, x, x, 0.1)
    scales[1] = 2
    with pytest.raises(ValueError, match="no longer gives the values"):
        posterior.predict(x[-1:])


def test_a_module_that_updates_itself_in_training_is_not_refused():
    torch.manual_seed(0)
    module = Deep(1.0)
    normalized = nn.utils.parametrizations.spectral_norm(nn.Linear(32, 32))
    module.layers = nn.Sequential(nn.Linear(2, 32), normalized).double()
    mean = fastvrf.gp_fit(module, X, Y, 0.1).predict(QUERY).mean
    expected = fastvrf.gp_predict(module.eval(), X, Y, QUERY, 0.1).mean
    torch.testing.assert_close(mean, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("name", ["composite", "module"])
def test_compiled_and_transformed(name):
    def mean(covariance, x):
        return fastvrf.gp_fit(covariance, x, Y, 0.1).predict(QUERY).mean

    covariance = KERNELS[name](parameter())
    expected = fastvrf.reference.gp_predict(covariance, X, Y, QUERY, 0.1).mean
    assert_same(torch.compile(mean, fullgraph=True, backend="eager")(covariance, X), expected)
    assert_same(torch.func.vmap(lambda x: mean(covariance, x))(X[None])[0], expected)

"""Samples are as wide as their posterior, on each route that is chosen by default."""

import pytest
import torch

import fastvrf
from fastvrf import reference
from fastvrf.covariances import RBF, Linear, Matern
from fastvrf.ops.exact import samples

DRAWS = 4000  # a standard deviation then errs by 1.1%
QUERY = torch.linspace(0.3, 5.7, 60)[:, None]


@pytest.fixture(params=["exact", "pathwise"])
def route(request, monkeypatch):
    monkeypatch.setattr(samples, "EXACT_SAMPLES", 1024 if request.param == "exact" else 0)


def seeded():
    return torch.Generator().manual_seed(0)


def support(n):
    x = 6 * torch.rand(n, 1, generator=seeded())
    return x, x.sin()


def assert_spread(draws, covariance, x, y, query, noise, **options):
    """Each query's draws have the true mean and, within a tenth, the true standard deviation."""
    wide = (t.double() for t in (x, y, query))
    mean, variance = reference.gp_predict(covariance, *wide, noise, **options)
    white = (draws - mean)[..., 0] / variance.sqrt()
    assert (white.std(0) - 1).abs().max() < 0.1
    assert white.mean(0).abs().max() < 0.1


@pytest.mark.parametrize(
    ("covariance", "n", "noise"),
    [
        (RBF(1.0), 30, 1e-6),
        (RBF(1.0), 200, 1e-4),
        (RBF(1.0), 200, 1e-3),  # whose float32 factor is kept
        (Matern(2.0, nu=1.5), 50, 1e-4),
        (Matern(2.0, nu=0.5), 200, 1e-4),
        (3.0 * Matern(2.0) * RBF(4.0) + 0.01 * Linear() + 0.5, 50, 1e-4),
    ],
)
def test_float32_at_small_noise(route, covariance, n, noise):
    x, y = support(n)
    draws = fastvrf.gp_fit(covariance, x, y, noise).sample(QUERY, DRAWS, seeded())
    assert draws.dtype == torch.float32
    assert_spread(draws, covariance, x, y, QUERY, noise)


@pytest.mark.parametrize("m", [1024, 1025])
def test_on_either_side_of_the_change_of_route(m):
    (x, y), query = support(50), torch.linspace(0.3, 5.7, m)[:, None]
    draws = fastvrf.gp_fit(Matern(2.0, nu=1.5), x, y, 1e-4).sample(query, DRAWS, seeded())
    assert_spread(draws, Matern(2.0, nu=1.5), x, y, query, 1e-4)


def test_padded_and_weighted_tasks_after_an_update(route):
    x, y = (t.view(2, 20, 1) for t in support(40))
    weights = torch.rand(2, 20, generator=seeded()).where(torch.arange(20) % 7 > 0, 0)
    posterior = fastvrf.gp_fit(Matern(2.0), x[:, :9], y[:, :9], 1e-5, sample_weight=weights[:, :9])
    posterior = posterior.update(x[:, 9:], y[:, 9:], sample_weight=weights[:, 9:])
    draws = posterior.sample(QUERY, DRAWS, seeded())
    assert_spread(draws, Matern(2.0), x, y, QUERY, 1e-5, sample_weight=weights.double())


def test_weights_so_small_that_their_noise_overflows(route):
    """A softmax gives such weights in float32."""
    x, y = support(20)
    weights = torch.ones(20).where(torch.arange(20) % 9 > 0, 1e-43)
    posterior = fastvrf.gp_fit(RBF(1.0), x[:12], y[:12], 0.1, sample_weight=weights[:12])
    posterior = posterior.update(x[12:], y[12:], sample_weight=weights[12:])
    draws = posterior.sample(QUERY, DRAWS, seeded())
    assert_spread(draws, RBF(1.0), x, y, QUERY, 0.1, sample_weight=weights.double())
    truth = reference.gp_fit(RBF(1.0), x.double(), y.double(), 0.1, sample_weight=weights.double())
    torch.testing.assert_close(
        (*posterior.leave_one_out(), posterior.log_marginal()),
        (*truth.leave_one_out(), truth.log_marginal()),
        check_dtype=False,
        atol=1e-5,
        rtol=1e-5,
    )


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("exact", [None, False])
def test_steps_between_neighbors_are_as_wide_as_the_posteriors(monkeypatch, nu, exact):
    """No scaling of each query's own variance could give this: the frequencies must be right."""
    monkeypatch.setattr(samples, "EXACT_SAMPLES", 0)
    x, y = (t.double() for t in support(100))
    query = torch.linspace(2, 2.5, 60).double()[:, None]
    posterior = fastvrf.gp_fit(Matern(2.0, nu=nu), x, y, 1e-6)
    spread = posterior.predict(query, "full").variance
    truth = spread.diff(dim=0).diff(dim=1).diagonal()
    steps = posterior.sample(query, 1000, seeded(), exact=exact)[..., 0].diff(dim=1)
    assert float((steps.std(0) / truth.sqrt()).median()) == pytest.approx(1, abs=0.1)


def test_without_noise_samples_pass_through_the_data(route):
    x = torch.arange(7.0)[:, None].requires_grad_()
    draws = fastvrf.gp_fit(Matern(2.0), x, x.sin(), 0.0).sample(x, 50, seeded())
    assert (draws - x.sin()).abs().max() < 1e-5
    assert torch.autograd.grad(draws.sum(), x)[0].isfinite().all()


class Deep(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = torch.nn.Parameter(torch.eye(1))

    def forward(self, x, x2):
        return RBF(1.0)(x @ self.matrix, x2 @ self.matrix)


def writes_in_place(x, x2):
    scale = torch.zeros(1)
    scale.add_(x.new_ones(1))
    return scale * RBF(1.0)(x, x2)


DEEP = Deep()
USERS_RBFS = {
    "function": lambda x, x2: RBF(1.0)(x, x2),
    "module": DEEP,
    "reads a module": lambda x, x2: DEEP(x, x2),
    "method, in a sum": 0.5 * RBF(1.0) + RBF(1e9) * DEEP.forward * 0.5,
    "casts": lambda x, x2: RBF(1.0)(x.float(), x2.to(torch.float32)).to(x.dtype),
    "writes in place": writes_in_place,
}


@pytest.mark.parametrize("kind", USERS_RBFS)
def test_a_users_kernel_function(kind):
    """In float32, the steps between near queries would be some twenty times too wide."""
    (x, y), query = support(200), torch.linspace(2, 2.5, 60)[:, None]
    with torch.no_grad():
        draws = fastvrf.gp_fit(USERS_RBFS[kind], x, y, 1e-4).sample(query, DRAWS, seeded())
    assert_spread(draws, RBF(1.0), x, y, query, 1e-4)
    wide = (t.double() for t in (x, y, query))
    spread = reference.gp_predict(RBF(1.0), *wide, 1e-4, variance="full").variance
    truth = spread.diff(dim=0).diff(dim=1).diagonal()
    assert (draws[..., 0].diff(dim=1).std(0) / truth.sqrt() - 1).abs().max() < 0.1


def test_gradients_reach_what_a_function_reads():
    def gradient(covariance):
        draws = fastvrf.gp_fit(covariance, *support(6), 1e-2).sample(QUERY[::12], 2, seeded())
        return torch.autograd.grad(draws.square().sum(), DEEP.matrix)

    torch.testing.assert_close(gradient(USERS_RBFS["reads a module"]), gradient(DEEP))


def test_a_function_that_refuses_float64_gets_float32():
    def strict(x, x2):
        if x.dtype != torch.float32:
            raise ValueError("float32 only")
        return RBF(1.0)(x, x2)

    x, y = support(200)
    draws = fastvrf.gp_fit(strict, x, y, 1e-3).sample(QUERY, DRAWS, seeded())
    assert_spread(draws, RBF(1.0), x, y, QUERY, 1e-3)


@pytest.mark.full
def test_they_have_gradients_under_transforms_and_compile(route):
    def total(lengthscale, x):
        torch.manual_seed(0)
        return draw(lengthscale, x)

    def draw(lengthscale, x):
        posterior = fastvrf.gp_fit(2.0 * Matern(lengthscale) + 1.0, x, x.sin(), 1e-2)
        return posterior.sample(QUERY[::12].to(x), 2).square().sum()

    x, lengthscale = support(6)[0], torch.ones(1)
    leaves = [t.double().requires_grad_() for t in (lengthscale, x)]
    assert torch.autograd.gradcheck(total, leaves, fast_mode=True)

    leaf = lengthscale.clone().requires_grad_()
    expected = total(leaf, x)
    gradient = torch.func.grad(total)(lengthscale, x)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, leaf)[0], rtol=1e-3, atol=0)
    compiled = torch.compile(draw, fullgraph=True, backend="eager")
    torch.manual_seed(0)
    torch.testing.assert_close(compiled(lengthscale, x), expected, rtol=1e-4, atol=0)

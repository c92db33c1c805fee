"""``gp_fit``: against scikit-learn, against refitting, and its samples against its own moments."""

import copy
import math

import pytest
import torch

import fastvrf
from fastvrf import reference
from fastvrf.covariances import (
    RBF,
    Cosine,
    GaussianSpectrum,
    Linear,
    Matern,
    Polynomial,
    SpectralMixture,
)
from fastvrf.engine.options import Options
from fastvrf.ops.inverse import inverse_diagonal
from tests.ops.problems import assert_same

GENERATOR = torch.Generator().manual_seed(0)
X, Y, QUERY = (torch.randn(s, generator=GENERATOR).double() for s in [(12, 2), (12, 2), (5, 2)])
WEIGHTS = torch.randn(12, generator=GENERATOR).double().exp()
TWO = torch.tensor([0.5, 1.5]).double()
WITH_PATHS = {
    "rbf": RBF(TWO),
    "matern12": Matern(1.0, nu=0.5),
    "matern52": 3.0 * Matern(TWO),
    "spectrum": GaussianSpectrum(TWO, TWO / 2),
    "mixture": SpectralMixture(TWO, torch.stack([TWO, TWO / 3]) / 3, TWO.expand(2, 2) / 99),
    "product": (2.0 * RBF(2.0)) * Matern(1.0, nu=1.5),
    "sum": 0.5 * Linear() + Cosine() + RBF(1.0) + 2.0,
}


def seeded():
    return torch.Generator().manual_seed(1)


@pytest.mark.parametrize("nu", [0.5, 2.5])
def test_it_agrees_with_scikit_learn_after_updates(target, nu):
    process = pytest.importorskip("sklearn.gaussian_process")
    kernel, noise = process.kernels.Matern(1.3, nu=nu), (0.1 / WEIGHTS).numpy()

    def theirs(rows):
        model = process.GaussianProcessRegressor(kernel, alpha=noise[rows], optimizer=None)
        return model.fit(X[rows].numpy(), Y[rows].numpy())

    x, y, weights, query = (t.to(target.device) for t in (X, Y, WEIGHTS, QUERY))
    options = {"sample_weight": weights[:7], "backend": target.name, "jitter": 1e-6}
    ours = fastvrf.gp_fit(Matern(1.3, nu=nu), x[:7], y[:7], 0.1, **options)
    for rows in (slice(7, 8), slice(8, 12)):
        ours = ours.update(x[rows], y[rows], sample_weight=weights[rows])
    whole = theirs(slice(12))
    mean, spread = whole.predict(QUERY, return_cov=True)
    others = (~torch.eye(12, dtype=torch.bool)).numpy()
    alone = [theirs(rest).predict(X[[i]], return_std=True) for i, rest in enumerate(others)]
    means, deviations = (torch.cat([*map(torch.tensor, part)]) for part in zip(*alone, strict=True))
    expected = [mean, spread[..., 0], whole.log_marginal_likelihood(), means, deviations[:, 0] ** 2]
    actual = [*ours.predict(query, "full"), ours.log_marginal(), *ours.leave_one_out()]
    assert_same(actual, [torch.as_tensor(value) for value in expected])


def test_nothing_is_factored_again(cpu):
    posterior = fastvrf.gp_fit(RBF(1.0), X, Y, 0.1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        posterior.predict(QUERY), posterior.leave_one_out(), posterior.log_marginal()
        posterior.sample(QUERY, 2, exact=False)
        posterior.update(QUERY, QUERY)
    assert [event.name for event in profile.events()].count("krr_factor") == 1  # the new points'


def test_it_keeps_copies_and_an_update_changes_nothing():
    x, y = X.clone(), Y.clone()
    posterior = fastvrf.gp_fit(RBF(1.0), x, y, 0.1)
    expected = posterior.predict(QUERY), posterior.log_marginal()
    posterior.update(x.zero_(), y.zero_())
    assert_same((copy.deepcopy(posterior).predict(QUERY), posterior.log_marginal()), expected)


@pytest.mark.parametrize("n", [0, 12])
def test_an_update_may_bring_tasks_and_padding(n):
    x, y = torch.randn(2, 3, 4, 2, dtype=torch.float64)
    mask = torch.arange(4) < torch.tensor([[4], [2], [0]])
    x[~mask] = y[~mask] = math.nan
    ours, plain = (
        module.gp_fit(RBF(1.0), X[:n], Y[:n], 0.1).update(x, y, mask=mask).update(QUERY, QUERY)
        for module in (fastvrf, reference)
    )
    assert_same(ours.predict(X), plain.predict(X))
    assert_same(ours.leave_one_out(), plain.leave_one_out())
    assert_same(ours.log_marginal(), plain.log_marginal())


@pytest.mark.parametrize("variance", ["diagonal", "full"])
def test_many_sets_of_queries_share_one_support(variance):
    query = torch.randn(3, 4, 2, 2, dtype=torch.float64)
    expected = reference.gp_predict(RBF(1.0), X, Y, query, 0.1, variance=variance)
    assert_same(fastvrf.gp_fit(RBF(1.0), X, Y, 0.1).predict(query, variance), expected)


def test_jitter_cures_a_point_that_is_added_again():
    x, y = X.float(), Y.float()
    posterior = fastvrf.gp_fit(RBF(0.5), x, y, 0.0, jitter=1e-6).update(x, y)
    torch.testing.assert_close(posterior.predict(x).mean, y, atol=1e-3, rtol=0)


def test_many_outputs_of_many_points_are_solved_apart():
    x, y = torch.randn(2048, 2).double(), torch.randn(2048, 64).double()
    options = {"mask": torch.arange(2048) % 9 > 0, "sample_weight": torch.rand(2048).double()}
    ours, plain = (m.gp_fit(RBF(1.0), x, y, 0.1, **options) for m in (fastvrf, reference))
    assert_same(ours.predict(QUERY), plain.predict(QUERY))


@pytest.mark.parametrize("n", [256, 257, 1024, 2100])
@pytest.mark.parametrize("differentiable", [False, True])
def test_the_inverses_diagonal_by_panels(n, differentiable):
    factor = torch.eye(n).double() + torch.randn(n, n).double().tril() / n
    factor.requires_grad_(differentiable)
    assert_same(inverse_diagonal(factor, Options()), torch.cholesky_inverse(factor).diagonal())


@pytest.mark.parametrize("name", WITH_PATHS)
@pytest.mark.parametrize("way", ["exact", "paths", "reference"])
def test_samples_have_the_posteriors_moments(name, way):
    module, options = (
        (reference, {}) if way == "reference" else (fastvrf, {"exact": way == "exact"})
    )
    weights = WEIGHTS[:4] * torch.tensor([1, 1, 0, 1])
    posterior = module.gp_fit(WITH_PATHS[name], X[:4], Y[:4], 0.3, sample_weight=weights)
    query, generator = torch.cat([QUERY, X[:1]]), seeded()
    mean, spread = posterior.predict(query, "full")
    draws = torch.cat([posterior.sample(query, 200, generator, **options) for _ in range(20)])
    white = (torch.linalg.inv(torch.linalg.cholesky(spread)) @ (draws - mean)).flatten(1)
    assert white.mean(0).abs().max() < 0.07  # the standard error is 0.016
    assert (white.T.cov() - torch.eye(12)).abs().max() < 0.1  # and 0.022, with independent outputs


@pytest.mark.parametrize("exact", [True, False])
def test_samples_are_repeatable_batched_and_differentiable(target, exact):
    if target.simulated:
        pytest.skip("too slow to simulate; the operators that it calls are simulated")

    def draw(x, y, query, lengthscale, noise):
        posterior = fastvrf.gp_fit(2.0 * Matern(lengthscale), x, y, noise, backend=target.name)
        return posterior.sample(query, 3, seeded(), exact=exact)

    inputs = [X, Y.expand(2, 12, 2), QUERY, TWO, TWO[0]]
    inputs = [t.to(target.device, copy=True).requires_grad_() for t in inputs]
    draws = draw(*inputs)
    assert draws.shape == (3, 2, 5, 2)
    assert torch.equal(draws, draw(*inputs))
    assert not torch.allclose(draws[:, 0], draws[:, 1])
    assert torch.autograd.gradcheck(draw, inputs, fast_mode=True)


@pytest.mark.parametrize("m", [1000, 20_000])
def test_float32_samples_on_a_fine_grid_are_smooth_and_pass_through_the_data(m):
    x, query = torch.linspace(0, 5, 11)[:, None], torch.linspace(0, 5, m)[:, None]
    draws = fastvrf.gp_fit(RBF(1.0), x, x.sin(), 1e-5).sample(query, 4, seeded())
    assert (draws - query.sin()).abs().max() < 0.05
    assert draws.diff(dim=1).abs().max() < 0.03


def test_a_covariance_without_features_is_sampled_exactly():
    posterior = fastvrf.gp_fit(Polynomial(2, 1.0), X, Y, 0.1)
    assert posterior.sample(torch.randn(1025, 2).double(), 1).isfinite().all()
    with pytest.raises(ValueError, match="no random features"):
        posterior.sample(QUERY, 1, exact=False)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda p: p.predict(QUERY[:, :1]), "query has width 1"),
        (lambda p: p.predict(QUERY.float()), "query is torch.float32"),
        (lambda p: p.predict(QUERY, "all"), "variance is 'all'"),
        (lambda p: p.sample(QUERY, 0), "count is 0"),
        (lambda p: p.update(QUERY[:, :1], QUERY), r"x is .*must be torch.float64 \[..., k, 2\]"),
        (lambda p: p.update(QUERY, QUERY[:, :1]), r"y is .*must be torch.float64 \[..., k, 2\]"),
        (lambda p: p.update(QUERY, Y), "y has 12 points"),
        (lambda p: p.update(X, Y, sample_weight=-WEIGHTS), "sample_weight has a negative"),
    ],
)
def test_bad_arguments(ask, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ask(fastvrf.gp_fit(RBF(1.0), X, Y, 0.1))


@pytest.mark.parametrize("exact", [True, False])
def test_a_distant_point_spoils_no_other_sample(exact):
    x, query = torch.tensor([[1e7], [0], [1]]), torch.tensor([[7.0], [7.2], [1e4]])
    posterior = fastvrf.gp_fit(RBF(1.0) + 1e-3 * Linear(), x[1:], x[1:], 0.1)
    for each in (posterior, fastvrf.gp_fit(RBF(1.0), x, x.sin(), 0.1)):
        draws = each.sample(query, 2000, seeded(), exact=exact)
        assert (draws[:, 0] - draws[:, 1]).std() == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("noise", "exact"), [(1e-2, True), (1e-3, False)])
def test_float32_samples_are_as_narrow_as_a_sure_posterior(noise, exact):
    x, query = torch.linspace(0, 3, 1000)[:, None], torch.linspace(0, 3, 1024)[:, None]
    draws = fastvrf.gp_fit(RBF(1.0), x, x.sin(), noise).sample(query, 200, seeded(), exact=exact)
    truth = reference.gp_predict(RBF(1.0), x.double(), x.double(), query.double(), noise).variance
    assert float(draws.std(0).mean() / truth.sqrt().mean()) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("n", [0, 1, 4])
def test_a_path_does_not_depend_on_the_other_queries(n):
    posterior = fastvrf.gp_fit(RBF(1.0), X[:n], Y[:n], 0.1)
    among, alone = (posterior.sample(q, 3, seeded(), exact=False) for q in (QUERY, QUERY[:1]))
    assert_same(among[:, :1], alone)


def test_exact_samples_at_a_nan_query_fail_in_their_factor():
    with pytest.raises(torch.linalg.LinAlgError):
        fastvrf.gp_fit(RBF(1.0), X, Y, 0.1).sample(QUERY * math.nan, 2)


@pytest.mark.parametrize("n", [40, 600])
@pytest.mark.parametrize("tiny", [1e-6, 1e-10, 1e-30])
@pytest.mark.parametrize("module", [fastvrf, reference], ids=["native", "reference"])
def test_float32_leave_one_out_under_tiny_weights(module, n, tiny):
    x, light = n / 7 * torch.rand(n, 1, generator=seeded()), torch.arange(n) % 13 == 0
    weights = torch.where(light, tiny, 1.0)
    mean, variance = module.gp_fit(RBF(1.0), x, x.sin(), 0.1, sample_weight=weights).leave_one_out()
    heavy = x[~light].double()
    truth = reference.gp_predict(RBF(1.0), heavy, heavy.sin(), x[light].double(), 0.1)
    torch.testing.assert_close(
        (mean[light], variance[light]), tuple(truth), check_dtype=False, atol=1e-5, rtol=1e-4
    )

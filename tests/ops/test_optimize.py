"""``gp_optimize`` finds the reference's maximum on every backend, for each task by itself."""

import math
import pickle

import pytest
import torch
from torch.distributions import LogNormal, Uniform

import fastvrf
from fastvrf import reference
from fastvrf.covariances import RBF, Linear, Matern, SpectralMixture
from fastvrf.covariances.built_in import BUILT_IN
from fastvrf.covariances.hyperparameters import hyperparameters
from fastvrf.ops.exact.optimize import bfgs, likelihood
from tests.covariances.examples import WIDTH, Leaves, every_example, rational_quadratic
from tests.ops.problems import every_dtype, ragged, weighted

DOUBLE = torch.float64
NATS = {"rtol": 0, "atol": 0.01, "check_device": False, "check_dtype": False}


def data(*tasks, n=40, d=2, noise=0.2, dtype=DOUBLE, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(*tasks, n, d, generator=generator, dtype=DOUBLE)
    y = (x * torch.linspace(1.5, 1, d)).sin().sum(-1, keepdim=True)
    y = y + noise * torch.randn(y.shape, generator=generator, dtype=DOUBLE)
    return x.to(dtype), y.to(dtype)


def model(x):
    return 1.0 * Matern(x.new_ones(x.shape[-1]))


def log_normal_prior(covariance, noise):
    """It leaves the scale free, which then has no gradient from it."""
    prior = LogNormal(0.0, 1.0)
    return prior.log_prob(covariance.covariance.lengthscale).sum(-1) + prior.log_prob(noise)


@every_dtype
@pytest.mark.parametrize(
    "model", [model, lambda x: model(x) * rational_quadratic], ids=["scaled", "product"]
)
def test_it_reaches_the_references_maximum(target, dtype, model):
    x, y = data(1 if target.simulated else 3)
    y = torch.cat([y, data(*y.shape[:-2], noise=0.3)[1]], -1)
    tensors = weighted(ragged({"x": x, "y": y}))
    expected = reference.gp_optimize(model(x), **tensors)
    there = {
        key: t.to(target.device, dtype if t.is_floating_point() else None)
        for key, t in tensors.items()
    }
    found = fastvrf.gp_optimize(model(there["x"]), **there, backend=target.name)
    assert found.converged.all()
    assert found.noise_variance.dtype == dtype
    torch.testing.assert_close(found.log_marginal(), expected.log_marginal(), **NATS)
    means = found.predict(x.to(there["x"])).mean.cpu(), expected.predict(x).mean
    assert (means[0] - means[1]).abs().max() < 0.02


@every_dtype
@pytest.mark.parametrize(
    "part", [RBF(1.0), Matern(1.0, nu=0.5), None], ids=["RBF", "Matern", "each"]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"log_prior": log_normal_prior}, {"fixed": "noise_variance"}],
    ids=["profiled", "prior", "fixed"],
)
@pytest.mark.parametrize(
    "rows", [dict, ragged, lambda t: weighted(ragged(t))], ids=["all", "masked", "weighted"]
)
def test_the_cpus_route_without_autograd_takes_the_same_steps(
    cpu, dtype, part, options, rows, monkeypatch
):
    monkeypatch.setattr(bfgs, "MOST_EVALUATIONS", 5)
    x, y = data(3, dtype=dtype)
    covariance = model(x) if part is None else 2.0 * part
    given = rows({"x": x, "y": y.tile(2)}) | options
    fits = [fastvrf.gp_optimize(covariance, **given, backend=b) for b in ("cpu", "reference")]
    found, expected = (hyperparameters(fit.covariance, fit.noise_variance) for fit in fits)
    torch.testing.assert_close(
        [f.value for f in found.values()], [f.value for f in expected.values()]
    )


@every_example
def test_every_covariance_ends_at_a_maximum_above_its_start(example):
    x, y = data(2, n=30, d=WIDTH)
    covariance = example(Leaves())
    posterior = fastvrf.gp_optimize(covariance, x, y)
    assert posterior.converged.all()
    assert not posterior.log_marginal().requires_grad
    assert (posterior.log_marginal() > fastvrf.gp_log_marginal(covariance, x, y, 0.1)).all()
    fields = hyperparameters(posterior.covariance, posterior.noise_variance)
    values = [field.value.requires_grad_() for field in fields.values()]
    found = fastvrf.gp_log_marginal(posterior.covariance, x, y, posterior.noise_variance)
    torch.testing.assert_close(found, posterior.log_marginal())
    for value, slope in zip(values, torch.autograd.grad(found.sum(), values), strict=True):
        assert (value * slope).abs().max() < 0.2


def test_every_field_has_a_unit():
    assert all(kind.UNITS.keys() == kind.DIMS.keys() for kind in BUILT_IN)


@pytest.mark.parametrize("x_unit", [1e-6, 1e5, torch.tensor([1e-4, 1e6], dtype=DOUBLE)], ids=str)
@pytest.mark.parametrize("y_unit", [1e-7, 1e6])
@pytest.mark.parametrize("start_follows", [False, True])
def test_units_do_not_matter(x_unit, y_unit, start_follows):
    x, y = data(4)
    expected = fastvrf.gp_optimize(model(x), x, y)
    covariance, noise = model(x), 0.1
    if start_follows:
        covariance, noise = y_unit**2 * Matern(x_unit * x.new_ones(2)), 0.1 * y_unit**2
    found = fastvrf.gp_optimize(covariance, x_unit * (x + 100), y_unit * y, noise)
    means = found.predict(x_unit * (x / 2 + 100)).mean / y_unit, expected.predict(x / 2).mean
    torch.testing.assert_close(*means, rtol=0, atol=1e-6 if start_follows else 0.01)


def test_the_parts_of_a_sum_stay_apart_in_any_units():
    x = torch.linspace(0, 1, 150, dtype=DOUBLE)[:, None]
    y = 3 * (4 * x).sin() + 0.5 * (70 * x).sin() + 0.05 * data(n=150, d=1)[0]
    both = fastvrf.gp_optimize(1.0 * RBF(1.0) + 1.0 * RBF(0.03), 1e6 * x, y).covariance
    assert both.left.covariance.lengthscale > 5 * both.right.covariance.lengthscale


def test_fast_waves_are_not_taken_for_noise():
    x = torch.linspace(0, 1, 120, dtype=DOUBLE)[:, None]
    y = (120 * x).sin() + 0.05 * data(n=120, d=1)[0]
    assert fastvrf.gp_optimize(1.0 * RBF(1.0), x, y).noise_variance < 0.01


def test_a_spectral_mixture_finds_the_frequency_near_its_start():
    x = torch.linspace(0, 10, 60, dtype=DOUBLE)[:, None]
    y = (math.tau * 1.3 * x).sin() + 0.05 * data(n=60, d=1)[0]
    start = SpectralMixture(x.new_ones(1), x.new_full((1, 1), 1.2), x.new_full((1, 1), 0.01))
    assert abs(fastvrf.gp_optimize(start, x, y).covariance.means.item() - 1.3) < 0.01


@every_dtype
@pytest.mark.parametrize("covariance", [1.0 * RBF(1.0), 1.0 * Matern(1.0), 1.0 * Linear() + 1.0])
def test_data_without_noise_give_a_sound_posterior(covariance, dtype):
    x = torch.linspace(0, 1, 80, dtype=dtype)[:, None]
    posterior = fastvrf.gp_optimize(covariance, x, 2 * x - 1)
    assert posterior.converged
    assert (posterior.predict(x[:-1] + 0.005).mean - (2 * x[:-1] - 0.99)).abs().max() < 0.005


def noisy_tasks():
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(24, 40, 3, generator=generator, dtype=DOUBLE)
    clean = (6 * x[..., :1]).sin() + x[..., 1:2] ** 2
    return x, clean, clean + 0.1 * torch.randn(clean.shape, generator=generator, dtype=DOUBLE)


@pytest.mark.parametrize(("noise", "weight"), [(1e-6, 1.0), (0.0, 1.0), (0.1, 1e6)])
def test_a_start_with_no_slope_is_left(noise, weight):
    x, _, y = noisy_tasks()
    found = fastvrf.gp_optimize(model(x), x, y, noise, sample_weight=x.new_full((40,), weight))
    assert (found.log_marginal() > fastvrf.gp_optimize(model(x), x, y).log_marginal() - 0.5).all()


@pytest.mark.parametrize("noise", [1e-4, 1e-6])
def test_float32_with_a_small_fixed_noise_gives_float64s_answers(noise):
    x, y, _ = (tensor[:4].float() for tensor in noisy_tasks())

    def answers(x, y):
        posterior = fastvrf.gp_optimize(model(x), x, y, noise, fixed="noise_variance")
        assert posterior.converged.all()
        posterior = posterior.update(x[:, :1] / 2, y[:, :1], sample_weight=x[:, :1, 0])
        draws = posterior.sample(x / 3, 2, torch.Generator().manual_seed(0))
        return *posterior.predict(x / 3), *posterior.leave_one_out(), draws

    expected = [answer.float() for answer in answers(x.double(), y.double())]
    torch.testing.assert_close(answers(x, y), expected, rtol=0.01, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize("distant", [-9999, 1e7])
def test_a_distant_point_spoils_no_other(unit, distant):
    x, _, y = noisy_tasks()
    x[:, 0, 0] = distant
    found = fastvrf.gp_optimize(model(x), unit * x, y).noise_variance
    assert found.max() < 0.05  # the truth is 0.01, and the targets' variance 0.6


def test_a_tight_cluster_does_not_hide_the_other_points():
    x = torch.cat([1e-9 * torch.linspace(0, 1, 25), torch.linspace(0, 1, 15)]).double()[:, None]
    y = (6 * x).sin() + 0.05 * data(d=1)[0]
    assert fastvrf.gp_optimize(model(x), x, y).covariance.covariance.lengthscale > 0.1


def test_a_prior_is_not_given_values_outside_its_support():
    def log_prior(covariance, noise):
        return Uniform(1e-6, 0.9).log_prob(noise)

    assert fastvrf.gp_optimize(RBF(1.0), *data(5), log_prior=log_prior).converged.all()


def test_a_function_that_refuses_float64_gets_a_finite_posterior():
    def covariance(a, b):
        assert a.dtype == torch.float32
        return RBF(1.0)(a, b)

    x = data(20, d=1, dtype=torch.float32)[0]
    posterior = fastvrf.gp_optimize(1.0 * (RBF(9.0) * covariance), x, x.sin())
    assert (posterior.predict(x).mean - x.sin()).abs().max() < 0.05


def test_a_scaled_sum_does_not_depend_on_units():
    x, _, y = noisy_tasks()
    covariance = 1.0 * (RBF(1.0) + 1.0 * Linear())
    found = [
        fastvrf.gp_optimize(covariance, u * x, u * y).noise_variance / u**2 for u in (1e-4, 1e6)
    ]
    torch.testing.assert_close(*found, rtol=0.05, atol=0)


def test_an_offset_is_not_taken_for_noise():
    x, _, y = noisy_tasks()
    assert fastvrf.gp_optimize(1.0 * RBF(x.new_ones(3)), x, y + 10).noise_variance.max() < 0.05


@every_dtype
def test_under_a_prior_each_task_fails_by_itself(dtype):
    x, y = data(4, dtype=dtype)
    x[1, 0, 0], y[2, 0] = math.nan, math.inf

    def log_prior(covariance, noise):
        prior = LogNormal(0.0, 3.0)
        return prior.log_prob(covariance.lengthscale[..., 0]) + prior.log_prob(noise)

    posterior = fastvrf.gp_optimize(RBF(1.0), x, y, 0.0, log_prior=log_prior)
    assert posterior.converged.tolist() == [True, False, False, True]


def test_a_search_that_runs_into_a_wall_has_not_converged():
    def log_prior(covariance, noise):
        return torch.where(noise > 1, 0.0, -math.inf)

    assert not fastvrf.gp_optimize(RBF(1.0), *data(3), 2.0, log_prior=log_prior).converged.any()


def test_a_task_gets_what_it_gets_alone(monkeypatch):
    monkeypatch.setattr(likelihood, "HELD", 3000)  # so that the tasks are cut into groups
    x, y = data(2, 3)
    together = fastvrf.gp_optimize(model(x), x, y)
    assert together.covariance.covariance.lengthscale.shape == (2, 3, 2)
    alone = fastvrf.gp_optimize(model(x), x[1, 2], y[1, 2])
    torch.testing.assert_close(together.noise_variance[1, 2], alone.noise_variance)


def test_outputs_as_tasks_share_their_points():
    x, y = data()
    posterior = fastvrf.gp_optimize(model(x), x, torch.stack([y, 100 * y]))
    first, second = posterior.noise_variance
    assert second / first == pytest.approx(1e4, rel=0.02)


def test_each_task_fails_by_itself(monkeypatch):
    x, y = data(4)
    x[1, 0, 0], y[2, 0] = math.nan, math.inf
    posterior = fastvrf.gp_optimize(model(x), x, y)
    assert posterior.converged.tolist() == [True, False, False, True]
    assert posterior.predict(x[0]).mean.isfinite().all(1)[:, 0].tolist() == [1, 0, 0, 1]
    monkeypatch.setattr(bfgs, "MOST_EVALUATIONS", 2)
    stopped = fastvrf.gp_optimize(model(x), x[0], y[0])
    assert not stopped.converged
    assert stopped.log_marginal() > fastvrf.gp_log_marginal(model(x), x[0], y[0], 0.1)


@pytest.mark.parametrize(("tasks", "n"), [(0, 5), (2, 0), (2, 1)])
def test_few_tasks_or_points(tasks, n):
    x, y = data(tasks, n=n)
    posterior = fastvrf.gp_optimize(model(x), x, y)
    assert posterior.converged.tolist() == [True] * tasks
    assert posterior.predict(torch.ones(3, 2, dtype=DOUBLE)).mean.isfinite().all()


def test_constant_columns_and_targets():
    x, y = data(2)
    x[0, :, 1], y[1] = 0.1, 0
    posterior = fastvrf.gp_optimize(model(x), x, y)
    assert posterior.converged.all()
    expected = fastvrf.gp_optimize(model(x[..., :1]), x[0, :, :1], y[0]).log_marginal()
    torch.testing.assert_close(posterior.log_marginal()[0], expected, **NATS)


@pytest.mark.parametrize(
    ("fixed", "kept"),
    [
        ("noise_variance", ["noise_variance"]),
        (["scale"], ["left.scale", "right.scale"]),
        (["left.scale", "lengthscale"], ["left.scale", "left.covariance.lengthscale"]),
    ],
)
def test_fixed_values_stay(fixed, kept):
    x, y = data()
    covariance = 0.7 * RBF(0.9) + 0.3 * Linear()
    posterior = fastvrf.gp_optimize(covariance, x, y, 0.5, fixed=fixed)
    before = hyperparameters(covariance, x.new_tensor(0.5))
    after = hyperparameters(posterior.covariance, posterior.noise_variance)
    assert [path for path in after if after[path].value == before[path].value] == kept
    expected = reference.gp_optimize(covariance, x, y, 0.5, fixed=fixed).log_marginal()
    torch.testing.assert_close(posterior.log_marginal(), expected, **NATS)


def test_a_prior_may_differ_between_tasks():
    x, y = data(2, 3, n=15)
    centers = torch.linspace(-1, 1, 6).view(2, 3)

    def log_prior(covariance, noise):
        of_lengths = LogNormal(centers[..., None], 0.2).log_prob(covariance.lengthscale)
        return of_lengths.sum(-1) + LogNormal(-3.0, 1.0).log_prob(noise)

    found, expected = (
        module.gp_optimize(RBF(x.new_ones(2)), x, y, log_prior=log_prior)
        for module in (fastvrf, reference)
    )
    lengthscales = found.covariance.lengthscale, expected.covariance.lengthscale
    torch.testing.assert_close(*lengthscales, rtol=0.01, atol=0)


def test_a_start_at_the_maximum_takes_few_steps(monkeypatch):
    x, y = data()
    first = fastvrf.gp_optimize(model(x), x, y)
    monkeypatch.setattr(bfgs, "MOST_EVALUATIONS", 4)
    again = fastvrf.gp_optimize(first.covariance, x, y, first.noise_variance)
    assert again.converged
    torch.testing.assert_close(again.log_marginal(), first.log_marginal(), **NATS)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(mode):
    x, y = data(dtype=torch.float32)
    expected = fastvrf.gp_optimize(1.0 * RBF(1.0) * rational_quadratic, x, y).predict(x)
    with mode():
        posterior = fastvrf.gp_optimize(1.0 * RBF(1.0) * rational_quadratic, x.clone(), y.clone())
    torch.testing.assert_close(posterior.predict(x), expected, rtol=0, atol=0)


def test_the_posterior_updates_pickles_and_differentiates_by_queries():
    x, y = data()
    posterior = pickle.loads(pickle.dumps(fastvrf.gp_optimize(model(x), x[:30], y[:30])))
    grown = posterior.update(x[30:], y[30:])
    expected = fastvrf.gp_fit(posterior.covariance, x, y, posterior.noise_variance)
    torch.testing.assert_close(grown.predict(x), expected.predict(x))
    assert torch.autograd.gradcheck(grown.predict, x[:2].clone().requires_grad_())
    with pytest.raises(torch.linalg.LinAlgError):
        posterior.update(math.nan * x[:1], y[:1])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fixed": ["noise"]}, ValueError, "'noise', but .* 'lengthscale', 'noise_variance'"),
        ({"log_prior": 1.0}, TypeError, "log_prior"),
        ({"log_prior": lambda k, noise: k.lengthscale}, ValueError, r"shape \[2, 1\].* \[2\]"),
        ({"covariance": RBF(-torch.ones(1, dtype=DOUBLE))}, ValueError, "lengthscale has a neg"),
        ({"covariance": lambda a, b: RBF(a.new_ones(2, 1))(a, b)}, ValueError, "task dimensions"),
        ({"sample_weight": -torch.ones(40, dtype=DOUBLE)}, ValueError, "sample_weight"),
        ({"y": torch.ones(40, dtype=DOUBLE)}, ValueError, "^y "),
    ],
)
def test_bad_arguments(options, error, message):
    x, y = data(2)
    with pytest.raises(error, match=message):
        fastvrf.gp_optimize(**{"covariance": RBF(1.0), "x": x, "y": y} | options)


def test_the_columns_of_a_group_share_the_best_lengthscale(target):
    x, y = data(3, d=3)
    x[..., 2] = x[..., 0]  # so that tied, the two act as one column that is √2 times as wide
    y = y + x[..., :1].sin()
    on_device = [tensor.to(target.device) for tensor in (x, y)]
    found = fastvrf.gp_optimize(
        model(on_device[0]), *on_device, groups=[7, 2, 7], backend=target.name
    )
    lengthscale = found.covariance.covariance.lengthscale
    assert torch.equal(lengthscale[:, 0], lengthscale[:, 2])
    expected = reference.gp_optimize(model(x[..., :2]), x[..., :2], y)
    torch.testing.assert_close(found.log_marginal(), expected.log_marginal(), **NATS)


def test_a_wide_tolerance_and_no_guess_take_fewer_evaluations():
    x, y = data()
    best = fastvrf.gp_optimize(model(x), x, y, log_prior=log_normal_prior)
    counts = []
    for options in ({}, {"tolerance": 0.1}, {"tolerance": 0.1, "guess": False}):
        calls = []
        found = fastvrf.gp_optimize(
            model(x),
            x,
            y,
            log_prior=lambda *values, calls=calls: calls.append(0) or log_normal_prior(*values),
            **options,
        )
        counts.append(len(calls))
        assert found.converged
        assert found.log_marginal() > best.log_marginal() - 0.5
    assert counts[0] > counts[1] > counts[2]


@pytest.mark.parametrize(
    "options", [{"groups": [0]}, {"groups": [0.0, 1.0]}, {"tolerance": 0}, {"tolerance": -1}]
)
def test_bad_options_of_the_search_are_named(options):
    x, y = data()
    with pytest.raises(ValueError, match=next(iter(options))):
        fastvrf.gp_optimize(model(x), x, y, **options)

"""``gp_fit(solver="cg")`` against the Cholesky solution, on every backend."""

import math
import os
import pickle
import random
from pathlib import Path

import pytest
import torch

import fastvrf
from fastvrf import reference
from fastvrf.covariances import RBF, Linear, Matern, Polynomial
from fastvrf.covariances.base import Constant
from fastvrf.ops.exact.iterative import conjugate_gradients, preconditioner, progress, support
from tests.ops.problems import (
    Sizes,
    assert_accurate,
    every_dtype,
    problem,
    ragged,
    sliced,
    transposed,
    weighted,
)

DOUBLE = torch.float64
TIGHT = {"solver": "cg", "tolerance": 1e-12}


@pytest.fixture
def low_rank(monkeypatch):
    """A preconditioner too weak to solve small problems by itself, in two blocks."""
    monkeypatch.setattr(preconditioner, "BLOCK", 4)
    monkeypatch.setattr(preconditioner, "MOST_RANK", 8)


def data(n=200, d=3, outputs=2, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(n, d, generator=generator, dtype=DOUBLE)
    noise = 0.1 * torch.randn(n, outputs, generator=generator, dtype=DOUBLE)
    return x.to(dtype), (x.sum(1, keepdim=True).sin() + noise).to(dtype)


def true_residual(posterior, covariance, x, y, noise):
    alpha = posterior._alpha.cpu()
    x, y = x.double().cpu(), y.double().cpu()
    residuals = y - covariance(x) @ alpha - torch.as_tensor(noise).double()[..., None] * alpha
    return (residuals.norm(dim=-2) / y.norm(dim=-2)).amax(-1)


def assert_means_within(tolerance, posterior, covariance, x, y, noise, **rows):
    """At the support, the error of the means is at most the residual."""
    x, y, given = x.double().cpu(), y.double().cpu(), x
    exact = reference.gp_predict(covariance, x, y, x, noise, variance=None, **rows).mean
    errors = posterior.predict(given, variance=None).mean.cpu() - exact
    assert (errors.norm(dim=-2) <= tolerance * y.norm(dim=-2)).all()


@every_dtype
@pytest.mark.parametrize(
    "rows", [dict, lambda tensors: weighted(ragged(tensors))], ids=["plain", "masked and weighted"]
)
def test_values_and_gradients_meet_the_accuracy_rule(target, dtype, rows, request):
    if not target.simulated:  # where each iteration takes long
        request.getfixturevalue("low_rank")
    sizes = Sizes(tasks=(), n=6) if target.simulated else Sizes(n=20)

    def make(seed):
        return rows(problem("gp_fit", sizes, dtype, seed=seed))

    assert_accurate("gp_fit", target, make, **TIGHT)


@pytest.mark.parametrize("layout", [transposed, sliced])
def test_any_layout(native, layout):
    def make(seed):
        return {key: layout(t) for key, t in problem("gp_fit", seed=seed).items()}

    assert_accurate("gp_fit", native, make, **TIGHT)


@pytest.mark.parametrize("d", [3, 40])  # either side of the switch to expanded distances
def test_a_long_iteration(native, d):
    n = 40 if native.simulated else 1200
    x, y = (t.to(native.device) for t in data(n, d))
    covariance = Matern(d**0.5 / 2, nu=1.5)
    posterior = fastvrf.gp_fit(covariance, x, y, 0.01, solver="cg", backend=native.name)
    assert native.simulated or posterior.iterations > 3
    assert posterior.residual.device == x.device
    assert_means_within(1e-3, posterior, covariance, x, y, 0.01)


@pytest.mark.parametrize("seed", range(30))
def test_random_problems_reach_the_tolerance_that_they_report(seed, monkeypatch):
    choose = random.Random(seed).choice
    monkeypatch.setattr(preconditioner, "MOST_RANK", choose([64, 160, 512]))
    dtype = choose([torch.float32, DOUBLE])
    x, y = data(choose([1, 129, 400]), choose([1, 4, 20]), choose([1, 3, 17]), dtype, seed)
    x = x[torch.arange(len(x)) // choose([1, 1, 4])] + choose([0, 100])  # repeated, and far off
    length = choose([0.5, 2.0, 20.0])
    covariance = choose([RBF(length), Matern(length, nu=0.5), 3.0 * Matern(length) + 1.0])
    noise = torch.tensor(choose([1.0, 1e-2, 1e-4]), dtype=dtype)
    tolerance = choose([1e-2, 1e-3, 1e-6])
    y = y * choose([1, 1e-20, 1e20])
    posterior = fastvrf.gp_fit(covariance, x, y, noise, solver="cg", tolerance=tolerance)
    residual = true_residual(posterior, covariance, x, y, noise[None])
    assert residual <= tolerance
    torch.testing.assert_close(posterior.residual, residual, rtol=1e-3, atol=1e-7)
    assert_means_within(tolerance, posterior, covariance, x, y, noise.double())


@pytest.mark.parametrize("noise", [1e-5, 1e-8])
def test_float32_points_are_solved_past_what_float32_can_factor(noise):
    x, y = data(1500, 2)
    posterior = fastvrf.gp_fit(RBF(1.0), x, y, noise, solver="cg")
    assert_means_within(1e-3, posterior, RBF(1.0), x, y, float(torch.tensor(noise)))


def test_float64_points_that_float32_cannot_tell_apart(low_rank):
    x, y = data(dtype=DOUBLE)
    posterior = fastvrf.gp_fit(Matern(1.0), x + 1e8, y, 0.1, solver="cg")
    assert_means_within(1e-3, posterior, Matern(1.0), x + 1e8, y, 0.1)


def test_no_noise_interpolates():
    x, y = data(700)
    posterior = fastvrf.gp_fit(Matern(1.0, nu=0.5), x, y, 0.0, solver="cg")
    assert (posterior.predict(x, None).mean - y).norm() < 1e-3 * y.norm()


def test_outputs_may_be_zero_or_depend_on_each_other(low_rank, monkeypatch):
    monkeypatch.setattr(support, "COLUMNS", 4)
    x, y = data()
    y = torch.cat([y, y.sum(1, keepdim=True), 0 * y, 1e-9 * y, y], 1)
    posterior = fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver="cg")
    assert_means_within(1e-3, posterior, Matern(1.0), x, y, 0.1)


def test_outputs_iterate_as_a_block(low_rank):
    x, y = data(outputs=40)
    alone, together = (fastvrf.gp_fit(Matern(1.0), x, t, 0.01, solver="cg") for t in (y[:, :1], y))
    assert together.iterations < alone.iterations / 3


@pytest.mark.parametrize(("weight", "target_value"), [(1e-12, 1e6), (1e-44, 1.0), (1e8, 1.0)])
def test_a_point_of_extreme_weight_spoils_no_other(low_rank, weight, target_value):
    x, y = data()
    weights = torch.ones(len(x))
    weights[0], y[0] = weight, target_value
    posterior = fastvrf.gp_fit(Matern(1.0), x, y, 0.1, sample_weight=weights, solver="cg")
    exact = fastvrf.gp_fit(Matern(1.0), x.double(), y.double(), 0.1, sample_weight=weights.double())
    errors = posterior.predict(x, None).mean - exact.predict(x.double(), None).mean
    assert errors.norm() < 2e-3 * y[1:].norm()


@pytest.mark.parametrize("offset", [False, True], ids=["a distant outlier", "an offset"])
def test_large_targets_do_not_hide_the_others(offset, low_rank):
    x, y = data(dtype=DOUBLE)
    size = y.norm()
    if offset:
        y += 1e4
    else:
        x[0], y[0] = 1e4, 1e5
    fits = (fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver=solver) for solver in ("cg", "cholesky"))
    found, exact = (posterior.predict(x[1:], None).mean for posterior in fits)
    assert (found - exact).norm() < 2e-3 * size


@pytest.mark.parametrize(
    ("covariance", "factor"), [(Polynomial(3, 1.0), 1e3), (Linear() + RBF(1.0), 1e8)]
)
def test_a_point_of_huge_prior_variance_does_not_stall_the_others(covariance, factor):
    x, y = data(1200, 4, dtype=DOUBLE)
    x[5] *= factor
    assert fastvrf.gp_fit(covariance, x, y, 0.01, solver="cg").iterations < 50


def test_a_gram_that_is_one_number():
    x, y = data()
    posterior = fastvrf.gp_fit(Constant(2.0), x, y, 0.1, solver="cg")
    assert_means_within(1e-3, posterior, Constant(2.0), x, y, 0.1)


def test_units_beyond_float32():
    x, y = data(dtype=DOUBLE)
    posterior = fastvrf.gp_fit(Matern(1e50), 1e50 * x, y, 0.1, solver="cg")
    assert_means_within(1e-3, posterior, Matern(1e50), 1e50 * x, y, 0.1)


@pytest.mark.parametrize("owner", ["x", "y", "query", "noise", "lengthscale", "mask", "function"])
def test_tasks_broadcast(owner):
    def of(name, *shape):
        tasks = (3, 1) if name == owner else ()
        if name == "y":
            tasks = (3, 2) if owner in ("y", "noise", "mask") else (2,)
        return torch.rand((*tasks, *shape), dtype=DOUBLE) + 0.1

    torch.manual_seed(0)
    scale = of("function", 1, 1)
    covariance = RBF(of("lengthscale", 2)) + (lambda a, b: scale * (a @ b.mT))
    given = covariance, of("x", 9, 2), of("y", 9, 2), of("noise")
    mask, query = of("mask", 9) > 0.3, of("query", 4, 2)
    posterior = fastvrf.gp_fit(*given, mask=mask, **TIGHT)
    for variance in ("diagonal", "full"):
        expected = fastvrf.gp_fit(*given, mask=mask).predict(query, variance)
        torch.testing.assert_close(posterior.predict(query, variance), expected)
    assert posterior.residual.shape == posterior.iterations.shape == posterior._alpha.shape[:-2]


@pytest.mark.parametrize(
    ("tasks", "n", "m", "outputs"), torch.full((4, 4), 2).fill_diagonal_(0).tolist()
)
def test_nothing_along_an_axis(tasks, n, m, outputs):
    x = torch.randn(tasks, n, 3, dtype=DOUBLE, requires_grad=True)
    y, query = torch.randn(tasks, n, outputs, dtype=DOUBLE), torch.randn(m, 3, dtype=DOUBLE)
    posterior = fastvrf.gp_fit(RBF(1.0), x, y, 0.1, **TIGHT)
    found = posterior.predict(query)
    torch.testing.assert_close(found, reference.gp_predict(RBF(1.0), x, y, query, 0.1))
    found.mean.sum().backward()
    for exact in (True, False):
        assert posterior.sample(query, 2, exact=exact).shape == (2, tasks, m, outputs)


def test_half_precision_and_autocast_give_float32s_result(low_rank):
    x, y = (t.bfloat16() for t in data())
    expected = fastvrf.gp_fit(Matern(1.0), x.float(), y.float(), 0.1, solver="cg").predict(
        x.float()
    )
    with torch.autocast("cpu"):
        found = fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver="cg").predict(x)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_fit_leaves_torchs_generator_alone_and_repeats_its_bits(low_rank):
    x, y = data()
    state = torch.get_rng_state()
    first = fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver="cg")
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    assert torch.equal(fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver="cg")._alpha, first._alpha)


def test_update_starts_warm(low_rank):
    x, y = data(600)
    cold = fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver="cg")
    warm = fastvrf.gp_fit(Matern(1.0), x[:-2], y[:-2], 0.1, solver="cg").update(x[-2:], y[-2:])
    assert 0 < warm.iterations < 0.7 * cold.iterations
    assert_means_within(1e-3, warm, Matern(1.0), x, y, 0.1)
    assert warm.update(x[:0], y[:0]).iterations == 0


def test_a_posterior_outlives_its_arguments_and_pickles():
    x, y = data(30)
    lengthscale, query = torch.ones(3), torch.randn(5, 3)
    posterior = fastvrf.gp_fit(RBF(lengthscale), x, y, 0.1, solver="cg")
    expected = posterior.predict(query)
    for tensor in (x, y, lengthscale):
        tensor.mul_(2)
    for each in (posterior, pickle.loads(pickle.dumps(posterior))):
        torch.testing.assert_close(each.predict(query), expected, rtol=0, atol=0)


def test_a_function_gets_gradients_and_may_not_change(low_rank):
    x, y = data(50)
    length = torch.tensor(1.0, requires_grad=True)

    def covariance(a, b):
        return RBF(1.0)(a / length, b / length)

    posteriors = [fastvrf.gp_fit(covariance, x, y, 0.1, **options) for options in (TIGHT, {})]
    found, expected = (torch.autograd.grad(p.predict(x).mean.sum(), length) for p in posteriors)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)
    length.data += 1
    with pytest.raises(ValueError, match="no longer gives"):
        posteriors[0].predict(x)


def test_a_function_that_refuses_float64(low_rank):
    def covariance(a, b):
        assert a.dtype == torch.float32
        return Matern(1.0)(a, b)

    x, y = data()
    posterior = fastvrf.gp_fit(covariance, x, y, 0.1, solver="cg")
    assert_means_within(1e-3, posterior, Matern(1.0), x, y, 0.1)
    assert posterior.sample(x[:4], 2).isfinite().all()


def test_gradients_at_the_default_tolerance(low_rank):
    x, y = data(dtype=DOUBLE)
    inputs = [torch.ones(3, dtype=DOUBLE), x, y, torch.tensor(0.05, dtype=DOUBLE)]
    inputs = [tensor.requires_grad_() for tensor in inputs]

    def gradients(solver):
        posterior = fastvrf.gp_fit(Matern(inputs[0]), *inputs[1:], solver=solver)
        mean = posterior.predict(data(seed=1, dtype=DOUBLE)[0], None).mean
        return torch.autograd.grad(mean.square().sum(), inputs)

    for found, expected in zip(gradients("cg"), gradients("cholesky"), strict=True):
        assert (found - expected).norm() < 0.01 * expected.norm()


def test_the_gradient_of_a_small_noise():
    x, query = data(1500, dtype=DOUBLE)[0], data(seed=1, dtype=DOUBLE)[0]
    noise = torch.tensor(1e-4, dtype=DOUBLE, requires_grad=True)

    def gradient(solver):
        posterior = fastvrf.gp_fit(Matern(1.0), x, x.sum(1, True).sin(), noise, solver=solver)
        errors = posterior.predict(query, None).mean - query.sum(1, True).sin()
        return torch.autograd.grad(errors.square().sum(), noise)

    torch.testing.assert_close(gradient("cg"), gradient("cholesky"), rtol=0.02, atol=0)


def test_an_overflowed_gradient_is_passed_on():
    x, y = data(20)
    posterior = fastvrf.gp_fit(RBF(1.0), x, y.requires_grad_(), 0.1, solver="cg")
    (math.inf * posterior.predict(x, None).mean).sum().backward()
    assert y.grad.isnan().all()


SPOILED = {
    "x": lambda x, y: x[1, 3].fill_(math.nan),
    "y": lambda x, y: y[1, 3, 0].fill_(math.inf),
    "singular": lambda x, y: x[1, 3].copy_(x[1, 4]),  # one point with two targets, and no noise
}


@pytest.mark.parametrize("spoil", SPOILED)
def test_a_task_that_fails_raises_or_is_nan_alone(spoil):
    x, y = (t.expand(3, -1, -1).clone() for t in data(20))
    SPOILED[spoil](x, y)
    with pytest.raises(torch.linalg.LinAlgError, match=r"task 1 .* raise noise_variance"):
        fastvrf.gp_fit(Matern(1.0), x, y, 0.0, solver="cg")
    posterior = fastvrf.gp_fit(Matern(1.0), x, y, 0.0, solver="cg", check=False)
    assert (posterior.residual <= 1e-3).tolist() == [True, False, True]
    for result in posterior.predict(x[0]):
        assert result[1].isnan().all()
        assert result[::2].isfinite().all()


def test_an_unreachable_tolerance_and_an_indefinite_function_raise(low_rank, monkeypatch):
    monkeypatch.setattr(conjugate_gradients, "PATIENCE", 20)
    x, y = data(60)
    with pytest.raises(torch.linalg.LinAlgError, match="tolerance 1e-30"):
        fastvrf.gp_fit(RBF(1.0), x, y, 0.1, solver="cg", tolerance=1e-30)
    with pytest.raises(torch.linalg.LinAlgError, match="not positive definite"):
        fastvrf.gp_fit(lambda a, b: -RBF(1.0)(a, b), x, y, 0.1, solver="cg")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"solver": "CG"}, ValueError, "solver is 'CG'"),
        ({"solver": "cholesky", "group": object()}, ValueError, "group"),
        ({"group": "world"}, TypeError, "group is of type str"),
        *(({"tolerance": bad}, ValueError, "tolerance is") for bad in (0, 1, -1, math.nan)),
        ({"tolerance": None}, TypeError, "tolerance"),
        ({"jitter": 1e-6}, ValueError, "jitter"),
        ({"sample_weight": -torch.ones(5)}, ValueError, "sample_weight"),
        ({"sample_weight": torch.zeros(5, requires_grad=True)}, NotImplementedError, "weight of 0"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        fastvrf.gp_fit(RBF(1.0), *data(5), 0.1, **{"solver": "cg"} | options)


def test_what_cannot_be_had_raises():
    x, y = data(5)

    def mean(x):
        return fastvrf.gp_fit(RBF(1.0), x, y, 0.1, solver="cg").predict(y.tile(2)[:, :3]).mean.sum()

    posterior = fastvrf.gp_fit(RBF(1.0), x, y, 0.1, solver="cg")
    for work in (
        posterior.leave_one_out,
        posterior.log_marginal,
        lambda: torch.autograd.functional.hessian(mean, x),
        lambda: torch.autograd.functional.hessian(lambda q: posterior.predict(q)[1].sum(), x),
        lambda: torch.func.grad(mean)(x),
        lambda: torch.func.jvp(mean, (x,), (x,)),
        lambda: torch.vmap(mean)(x[None]),
    ):
        with pytest.raises(NotImplementedError, match="solver='cg'"):
            work()


def test_a_compiled_function_may_call_it():
    def predict(x, y):
        return fastvrf.gp_fit(RBF(1.0), 2 * x, y, 0.1, solver="cg").predict(x)

    compiled = torch.compile(predict, backend="eager")
    torch.testing.assert_close(compiled(*data(20)), predict(*data(20)))


def test_long_work_shows_progress_and_can_be_interrupted(low_rank, monkeypatch, capsys):
    x, y = data()
    fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver="cg")
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    fastvrf.gp_fit(Matern(1.0), x, y, 0.1, solver="cg")
    assert "conjugate gradients 100%  residual" in capsys.readouterr().err

    calls = iter(range(30))

    def interrupted(a, b):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return Matern(1.0)(a, b)

    with pytest.raises(KeyboardInterrupt):
        fastvrf.gp_fit(interrupted, x, y, 0.01, solver="cg", check=False)


def test_a_factor_that_cannot_be_allocated_names_this_solver():
    x = torch.zeros(1, 1).expand(10_000_000, 1)
    with pytest.raises(RuntimeError, match=r'10,000,000 points .*solver="cg"'):
        fastvrf.gp_fit(Linear(), x, x, 0.1)


@pytest.mark.skipif(os.name != "posix", reason="names the loopback interface")
def test_two_processes_give_the_answer_of_one_and_fail_together():
    from tests.cli.test_processes import torchrun

    out, _ = torchrun(Path(__file__).parents[2], "-m", "tests.ops.solving_processes")
    assert out.count("solved together") == 2
    assert out.count("did not hang") == 1

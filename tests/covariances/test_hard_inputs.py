"""Inputs on which exact covariances are known to go wrong."""

import math

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import fastvrf
from fastvrf.covariances import RBF, Cosine, SpectralMixture
from tests.ops.problems import GRAMS, Sizes, assert_accurate, call, evaluate, moved, problem

STATIONARY = [name for name in GRAMS if name not in ("gram_linear", "gram_cosine")]
every_stationary = pytest.mark.parametrize("name", STATIONARY)


def assert_near_the_truth(name, target, tensors):
    """An absolute bound, for where the float32 reference could be as wrong as we are."""
    ours = evaluate(name, moved(tensors, target.device), backend=target.name)
    truth = evaluate(name, moved(tensors, "cpu", torch.float64), fastvrf.reference)
    for key, value in truth.items():
        assert (ours[key].cpu() - value).norm() <= 2e-5 * value.norm(), key


@every_stationary
def test_points_far_from_the_origin_but_near_each_other(target, name):
    tensors = problem(name, Sizes(d=20), cross=True)
    assert_near_the_truth(name, target, tensors | {k: tensors[k] + 1e4 for k in ("x", "x2")})


@pytest.mark.parametrize("distant", [0, 1e5])
def test_padding_does_not_drag_the_center_away(target, distant):
    tensors = problem("gp_predict", Sizes((), n=12, d=20))
    tensors |= {key: tensors[key] + 1e4 for key in ("x", "query")}
    tensors["x"][7] += distant  # the first real point
    tensors["mask"] = torch.arange(12) > 6
    assert_near_the_truth("gp_predict", target, tensors)


@pytest.mark.parametrize("n", [1000, 2000])
def test_a_process_on_a_long_series(target, n):
    if target.simulated:
        pytest.skip("too slow to simulate; the next test takes the kernels as far")
    x = torch.arange(float(n))[:, None]
    points = x, (x / 10).sin(), x[::7] + 0.5
    ours = fastvrf.gp_predict(
        RBF(3.0), *(t.to(target.device) for t in points), 0.01, backend=target.name
    )
    truth = fastvrf.reference.gp_predict(RBF(3.0), *(t.double() for t in points), 0.01)
    torch.testing.assert_close(
        ours, truth, check_dtype=False, check_device=False, rtol=0, atol=2e-5
    )


@pytest.mark.parametrize("name", ["gram_matern52", "gram_gaussian_spectrum"])
@pytest.mark.parametrize(("d", "cross"), [(1, False), (16, True)])
def test_narrow_points_in_clusters_far_apart(target, name, d, cross):
    tensors = problem(name, Sizes(n=12, m=6, d=d), cross=cross)
    for key in {"x", "x2"} & tensors.keys():
        tensors[key] += 2000 * (torch.arange(tensors[key].shape[1])[:, None] % 3)
    assert_near_the_truth(name, target, tensors)


@pytest.mark.parametrize("bad", [99_999.0, 1e30, math.nan, -math.inf])
@pytest.mark.parametrize(("n", "d"), [(5, 1), (2, 20), (3, 20), (11, 20)])
def test_one_bad_point_spoils_no_other(target, bad, n, d):
    """Each task has it in another row."""
    name = "gram_gaussian_spectrum"
    tensors = problem(name, Sizes((n,), n=n, d=d), cross=True)
    tensors |= {key: tensors[key] + 2020 for key in ("x", "x2")}
    (truth,) = call(name, moved(tensors, "cpu", torch.float64), fastvrf.reference)
    spoiled = torch.eye(n, dtype=torch.bool)
    tensors["x"][spoiled] = bad
    (ours,) = call(name, moved(tensors, target.device), backend=target.name)
    assert (ours.cpu() - truth)[~spoiled].abs().max() < 2e-6


@pytest.mark.parametrize("bad", [99_999.0, math.nan])
@pytest.mark.parametrize("d", [1, 20])
def test_one_bad_query_spoils_no_other_in_a_full_variance(target, bad, d):
    tensors = problem("gp_predict", Sizes((), m=6, d=d))
    tensors |= {key: tensors[key] + 2020 for key in ("x", "query")}
    truth = call(
        "gp_predict", moved(tensors, "cpu", torch.float64), fastvrf.reference, variance="full"
    )
    tensors["query"][0] = bad
    ours = call("gp_predict", moved(tensors, target.device), backend=target.name, variance="full")
    assert (ours[0].cpu() - truth[0])[1:].abs().max() < 2e-6
    assert (ours[1].cpu() - truth[1])[1:, 1:].abs().max() < 2e-6


@every_stationary
def test_queries_that_equal_support_points(target, name):
    tensors = problem(name, Sizes(n=8, m=8, d=20), cross=True)
    tensors["x2"][:, :4] = tensors["x"][:, :4]
    assert_near_the_truth(name, target, tensors)


@pytest.mark.parametrize("name", [name for name in STATIONARY if "mixture" not in name])
def test_the_diagonal_is_exactly_one(target, name):
    tensors = moved(problem(name, Sizes(d=40)), target.device)
    (gram,) = call(name, tensors | {"x": 100 * tensors["x"]}, backend=target.name)
    assert gram.diagonal(dim1=1, dim2=2).eq(1).all()


@pytest.mark.parametrize("name", GRAMS)
def test_a_nan_spoils_its_own_point_only(target, name):
    tensors = moved(problem(name), target.device)
    tensors["x"][0, 2, 1] = math.nan
    expected = torch.zeros(2, 5, 5, dtype=torch.bool)
    expected[0, 2] = expected[0, :, 2] = True
    assert torch.equal(call(name, tensors, backend=target.name)[0].isnan().cpu(), expected)


@pytest.mark.parametrize("cross", [False, True])
def test_a_zero_vector_under_the_cosine(target, cross):
    tensors = problem("gram_cosine", cross=cross)
    tensors["x"][:, 0] = 0
    assert_near_the_truth("gram_cosine", target, tensors)
    assert fastvrf.gram(Cosine(), *tensors.values())[:, 0].eq(0).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_mixtures_gradient_where_a_cosine_is_zero(native, dtype):
    """Lags of a quarter period, and their neighbors, among which a polynomial may give 0."""
    tensors = problem("gram_spectral_mixture", Sizes((), n=33, m=1, d=2), dtype, cross=True)
    tensors["x"][:, 0] = 1 + torch.arange(-16, 17) * torch.finfo(dtype).eps / 2
    tensors["x2"][:, 0], tensors["covariance.means"][:, 0] = 0, 0.25
    ours = evaluate("gram_spectral_mixture", moved(tensors, native.device), backend=native.name)
    truth = evaluate(
        "gram_spectral_mixture", moved(tensors, "cpu", torch.float64), fastvrf.reference
    )
    assert truth["gradient of x"][:, 0].abs().max() > 0.1
    torch.testing.assert_close(
        ours, truth, check_dtype=False, check_device=False, rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("reach", [1e3, 1e5, 1e7])
def test_the_mixture_of_a_long_series(native, reach):
    def make(seed):
        tensors = problem("gram_spectral_mixture", Sizes(n=12, d=1), seed=seed)
        variances = tensors["covariance.variances"] / reach**2
        return tensors | {"x": reach * tensors["x"], "covariance.variances": variances}

    assert_accurate("gram_spectral_mixture", native, make)


@pytest.mark.parametrize("d", [40, 2916])
@pytest.mark.parametrize("start", [0.0, -7.0], ids=["underflowing", "small"])
def test_the_mixture_trains_without_nan(d, start):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(12, d, generator=generator), torch.randn(12, 1, generator=generator)
    raw = [start + torch.randn(shape, generator=generator) for shape in [(4,), (4, d), (4, d)]]
    optimizer = torch.optim.Adam([leaf.requires_grad_() for leaf in (x, *raw)], lr=0.05)
    losses = []
    for _ in range(15):
        mixture = SpectralMixture(*map(torch.nn.functional.softplus, raw))
        losses.append(-fastvrf.gp_log_marginal(mixture, x, y, 0.1))
        optimizer.zero_grad()
        losses[-1].backward()
        assert all(leaf.grad.isfinite().all() for leaf in (x, *raw))
        optimizer.step()
    assert losses[-1] < losses[0]


def test_the_mixture_allocates_nothing_larger_than_its_gram(cpu):
    tensors = problem("gram_spectral_mixture", Sizes((), n=105, d=40, Q=4))
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        evaluate("gram_spectral_mixture", tensors)
    assert 0 < max(event.self_cpu_memory_usage for event in record.events()) <= 4 * 105 * 105


def test_a_variance_is_never_negative_and_is_accurate_near_zero(native):
    x = torch.linspace(0, 3, 12)[:, None] + torch.arange(16.0)[:, None, None] / 7
    arguments = RBF(0.25), x, x.sin(), x, 0.0
    there = [a.to(native.device) if torch.is_tensor(a) else a for a in arguments]
    variance = fastvrf.gp_predict(*there, backend=native.name).variance
    assert 0 <= variance.min() <= variance.max() < 1e-4


def test_many_close_points_and_little_noise(cpu):
    def make(seed):
        tensors = problem("gp_predict", Sizes((4,), n=60, m=30, d=2), seed=seed)
        return tensors | {"noise_variance": torch.tensor(1e-3)}

    assert_accurate("gp_predict", cpu, make)


def test_a_formula_drops_no_dimension():
    x = torch.randn(5, 2)
    for lengthscale, x2 in [(torch.ones(3), x), (1.0, torch.randn(4, 3))]:
        with pytest.raises(RuntimeError):
            RBF(lengthscale)(x, x2)
    lengths, column = torch.tensor([1.0, 2, 3]), x[:, :1]
    torch.testing.assert_close(RBF(lengths)(column), RBF(lengths)(column.expand(5, 3)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64])
def test_a_lengthscales_dtype_costs_no_digits(dtype):
    x = torch.randn(5, 2, dtype=torch.float64)
    ours = RBF(torch.tensor(3, dtype=dtype))(x)
    torch.testing.assert_close(ours, RBF(3.0)(x), atol=1e-14, rtol=0)


def test_matern12_keeps_its_digits_between_wide_points_that_nearly_coincide(target):
    tensors = problem("gram_matern12", Sizes(n=8, m=8, d=40), cross=True)
    tensors["x2"] = tensors["x"] + 1e-4 * tensors["x2"]
    assert_near_the_truth("gram_matern12", target, tensors)

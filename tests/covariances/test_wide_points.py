"""Wide points that span many lengthscales, where ‖x‖² + ‖x′‖² − 2 x · x′ cancels."""

import pytest
import torch

import fastvrf
from fastvrf.covariances import RBF, GaussianSpectrum, geometry
from fastvrf.covariances.built_in import BUILT_IN
from tests.ops.problems import GRAMS, Sizes, call, evaluate, moved, problem, transposed

PROFILES = {f"gram_{profile.name}": profile for kind in BUILT_IN for profile in kind.PROFILES}
SUBTRACTED = [name for name, profile in PROFILES.items() if profile.needs_differences]
EXPANDED = [*(name for name in PROFILES if name not in SUBTRACTED), "gram_gaussian_spectrum"]
EXPANDED += ["matmul_matern52", "matmul_gaussian_spectrum"]
FURTHER_ON_A_GPU = [(False, 4), (True, 4), (False, 30), (True, 30), (False, 10_000)]


@pytest.fixture(params=["reference", "torch", "cpu"])
def backend(request, cpu):
    return request.param


def clustered(name, span, cross, sizes=Sizes(n=70, m=21, d=19), dtype=torch.float32):  # noqa: B008
    """Three clusters, ``span`` apart in two coordinates. A query repeats a support point."""
    tensors = problem(name, sizes, dtype, cross=cross)
    for key in {"x", "x2"} & tensors.keys():
        tensors[key][0, :, [0, -1]] += span * (torch.arange(tensors[key].shape[1])[:, None] % 3)
    if cross:
        tensors["x2"][:, 0] = tensors["x"][:, 0]
    return tensors


def assert_as_accurate_as_differences(name, tensors, ours, monkeypatch, epsilons=10):
    with monkeypatch.context() as patch:
        patch.setattr(geometry, "FEW_DIMENSIONS", 1000)
        truth = evaluate(name, moved(tensors, "cpu", torch.float64), fastvrf.reference)
    for key, value in ours.items():
        bound = epsilons * torch.finfo(value.dtype).eps * truth[key].norm()
        assert (value - truth[key]).norm() <= bound, key


@pytest.mark.parametrize("name", EXPANDED)
@pytest.mark.parametrize("cross", [False, True], ids=["self", "cross"])
@pytest.mark.parametrize("span", [4, 30, 1000, 10_000])
def test_values_and_gradients(backend, name, cross, span, monkeypatch):
    tensors = clustered(name, span, cross)
    ours = evaluate(name, tensors, backend=backend)
    assert_as_accurate_as_differences(name, tensors, ours, monkeypatch)
    if name in GRAMS and not cross:
        assert torch.equal(ours["output 0"], ours["output 0"].mT)


@pytest.mark.parametrize("name", SUBTRACTED)
def test_a_profile_that_needs_differences_gets_them(backend, name, monkeypatch):
    """These pairs lie past ``VANISHING_SQUARE``, where an expanded square would not be mended."""
    tensors = problem(name, Sizes((), n=12, d=19))
    tensors["x"] += 20 * torch.eye(12, 19)
    tensors["x"][::3, -1] += 1000
    ours = evaluate(name, tensors, backend=backend)
    assert_as_accurate_as_differences(name, tensors, ours, monkeypatch, epsilons=100)


@pytest.mark.parametrize("name", EXPANDED)
@pytest.mark.parametrize(
    ("cross", "span"),
    [(True, 1000), *(pytest.param(*c, marks=pytest.mark.full) for c in FURTHER_ON_A_GPU)],
)
@pytest.mark.parametrize("native", ["cuda"], indirect=True)
def test_values_and_gradients_on_a_gpu(native, name, cross, span, monkeypatch):
    tensors = clustered(name, span, cross)
    ours = evaluate(name, moved(tensors, native.device), backend="cuda")
    assert_as_accurate_as_differences(name, tensors, moved(ours, "cpu"), monkeypatch)


@pytest.mark.parametrize("backend", ["torch", "cpu"])
def test_many_points_of_any_layout_in_float64(backend, monkeypatch):
    name = "gram_gaussian_spectrum"
    tensors = clustered(name, 1e6, True, Sizes(n=300, m=270, d=17), torch.float64)
    ours = evaluate(name, {key: transposed(t) for key, t in tensors.items()}, backend=backend)
    assert_as_accurate_as_differences(name, tensors, ours, monkeypatch, epsilons=30)


@pytest.mark.parametrize("cross", [False, True], ids=["self", "cross"])
def test_the_torch_backend_where_it_may_not_wait(cross, monkeypatch):
    monkeypatch.setattr("fastvrf.backends.torch.radial.may_wait_for", lambda tensor: False)
    name = "gram_gaussian_spectrum"
    tensors = clustered(name, 1000, cross)
    ours = evaluate(name, tensors, backend="torch")
    assert_as_accurate_as_differences(name, tensors, ours, monkeypatch)


@pytest.mark.parametrize("way", ["vmap", "compile"])
def test_the_formula_where_values_cannot_be_read(way, monkeypatch):
    name = "gram_gaussian_spectrum"
    tensors = clustered(name, 1000, cross=True)

    def formula(given):
        return call(name, given, fastvrf.reference)[0]

    if way == "vmap":
        gram = torch.func.vmap(formula)(tensors)
    else:
        gram = torch.compile(formula, fullgraph=True, backend="aot_eager")(tensors)
    assert_as_accurate_as_differences(name, tensors, {"output 0": gram}, monkeypatch)


def test_a_process_with_time_among_its_columns(backend):
    generator = torch.Generator().manual_seed(0)
    time = torch.arange(200) / 2 + torch.arange(200) // 40 * 250
    x = torch.cat([time[:, None], torch.randn(200, 16, generator=generator) / 20], 1)
    points = x, x[:, :1].sin(), x + 0.1 * torch.eye(17)[0]
    ours = fastvrf.gp_predict(RBF(1.0), *points, 0.01, backend=backend)
    truth = fastvrf.reference.gp_predict(RBF(1.0), *(t.double() for t in points), 0.01)
    torch.testing.assert_close(ours, truth, check_dtype=False, rtol=0, atol=2e-5)


@pytest.mark.parametrize("cross", [False, True], ids=["self", "cross"])
def test_a_spectrum_whose_phases_alone_are_large(target, cross):
    """A season that never fades: no square cancels, and phases reach 6,000."""
    generator = torch.Generator().manual_seed(0)
    time = torch.arange(60) * 0.37 + torch.arange(60) // 20 * 1000
    x = torch.cat([time[:, None], torch.randn(60, 16, generator=generator) / 20], 1)
    mean, std = 3.1 * torch.eye(17)[0], 1 - torch.eye(17)[0]
    points = (x, x[::3] + 0.1) if cross else (x,)
    covariance = GaussianSpectrum(mean.to(target.device), std.to(target.device))
    ours = fastvrf.gram(covariance, *(t.to(target.device) for t in points), backend=target.name)
    truth = GaussianSpectrum(mean.double(), std.double())(*(t.double() for t in points))
    torch.testing.assert_close(ours.cpu().double(), truth, rtol=0, atol=1e-6)

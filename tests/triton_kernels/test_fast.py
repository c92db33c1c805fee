"""The precision "fast": one pass at 11 bits, within its bound whatever the points."""

import math

import pytest
import torch

import fastvrf
from fastvrf._accuracy import error_ratio, rms
from fastvrf.backends import BACKENDS
from tests.hard_points import HARD_POINTS, terms_that_round_alike
from tests.triton_kernels.problems import (
    Sizes,
    check,
    features,
    on,
    ratios,
    run_exact,
    run_hadamard,
    run_methods,
)

pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")
FLOATS, PAIRS = Sizes(1, 40, 40, 70, 3), Sizes(1, 129, 40, 70, 3)
both_routes = pytest.mark.parametrize("sizes", [FLOATS, PAIRS], ids=["floats", "pairs"])


def dense(backend, t, precision="fast"):
    return features(backend, t, precision).dense()


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [
        (90, FLOATS),
        (90, PAIRS._replace(C=33)),
        (90, Sizes(5, 26, 20, 65, 2, stacked=True)),
        pytest.param(90, Sizes(1, 128, 130, 260, 3, gaussian=False), marks=pytest.mark.full),
        pytest.param(86, Sizes(1, 33, 17, 65, 3), marks=pytest.mark.full),
        pytest.param(86, Sizes(1, 130, 70, 36, 33), marks=pytest.mark.full),
    ],
    ids=str,
)
def test_every_product_is_within_the_bound_and_takes_fewer_bits(backend_for, architecture, sizes):
    backend = backend_for(architecture)
    t = on(backend, sizes)
    check(backend, t, precision="fast")
    assert ratios({"z": dense(backend, t)}, t)["z"] > 10


@both_routes
@pytest.mark.parametrize("change", HARD_POINTS)
def test_the_bound_holds_for_hard_points(backend, sizes, change):
    t = on(backend, sizes._replace(gaussian=False))
    check(backend, t | change(t), ["dense", "predict"], "fast")


@both_routes
def test_the_bound_holds_where_roundings_add_up(backend, sizes):
    t = on(backend, sizes._replace(d=784, D=16, gaussian=False))
    check(backend, t | terms_that_round_alike(t), ["dense"], "fast")


@pytest.mark.parametrize("activation", ["cos", "sincos"])
@pytest.mark.parametrize("n", [24, pytest.param(130, marks=pytest.mark.full)])
def test_gradients_keep_the_bound_far_from_the_origin(backend, monkeypatch, activation, n):
    def gradients(module, dtype, device, **options):
        leaves = [t[name].to(device, dtype, copy=True).requires_grad_() for name in names]
        x, std, draws = leaves
        bases = fastvrf.GaussianBases(torch.zeros_like(std), std, draws)
        gram = module.rff_gram(x, bases, t["bias"].to(x), activation=activation, **options)
        return torch.autograd.grad(gram, leaves, t["left"].to(x))

    monkeypatch.setitem(BACKENDS, "cuda", backend)
    t, names = on(backend, Sizes(1, n, 20, 128, n)), ("x", "std", "draws")
    t["x"] = 30 + 0.1 * t["x"]
    ours = gradients(fastvrf, torch.float32, backend.device_type, backend="cuda", precision="fast")
    plain, truth = (
        gradients(fastvrf.reference, dtype, "cpu") for dtype in (torch.float32, torch.float64)
    )
    for name, *results in zip(names, ours, plain, truth, strict=True):
        assert error_ratio(*results, "fast") <= 1, name


@both_routes
@pytest.mark.parametrize("value", [1e4, math.nan, math.inf])
def test_one_point_changes_no_bit_of_another(backend, sizes, value):
    t = on(backend, sizes)
    changed = t | {"x": t["x"].clone()}
    changed["x"][0, 3, 7] = value
    before, after = dense(backend, t)[0], dense(backend, changed)[0]
    others = torch.arange(sizes.n) != 3
    assert torch.equal(before[others], after[others])
    assert after[3].isnan().all() != math.isfinite(value)


def test_both_routes_round_alike(backend):
    t = on(backend, PAIRS)
    pairs, floats = dense(backend, t)[:, :40], dense(backend, t | {"x": t["x"][:, :40]})
    assert rms(pairs - floats) < rms(pairs - dense(backend, t, "full")[:, :40]) / 20


@pytest.mark.parametrize("sizes", [FLOATS, PAIRS, PAIRS._replace(C=33)], ids=str)
def test_the_gram_and_the_weights_have_the_same_features(backend, sizes):
    """Else α, which is large where the ridge is small, would magnify their difference."""
    t = on(backend, sizes)
    z = features(backend, t, "fast")
    rounded, left = z.dense().double(), t["left"].double()
    for ours, exact in (
        (z.gram(None), rounded @ rounded.mT),
        (z.project(t["left"]), rounded.mT @ left),
    ):
        assert rms(ours - exact) < 3e-5 * rms(exact)  # other roundings would differ by 3e-4


@pytest.mark.full
def test_a_small_ridge_keeps_the_bound(backend, monkeypatch):
    monkeypatch.setitem(BACKENDS, "cuda", backend)
    t = on(backend, Sizes(1, 120, 20, 512, 2, gaussian=False))
    x, query = (t["x"] / 8).split(60, 1)
    tensors = x, t["left"][:, :60], query, t["draws"], t["bias"]
    ours = fastvrf.rff_krr(*tensors, 1e-3, backend="cuda", precision="fast")
    plain, truth = (
        fastvrf.reference.rff_krr(*(tensor.to("cpu", dtype) for tensor in tensors), 1e-3)
        for dtype in (torch.float32, torch.float64)
    )
    assert error_ratio(ours, plain, truth, "fast") <= 1


def test_what_has_no_faster_way_launches_the_kernels_of_full(backend):
    from fastvrf.backends.cuda.self_test.launches import survey

    wide, narrow = on(backend, Sizes(1, 129, 600, 70, 33)), on(backend, PAIRS._replace(d=16))

    def launches(precision):
        def work(_):
            run_exact(backend, wide, precision)
            run_hadamard(backend, wide, precision)
            run_methods(backend, wide, precision, "relu")
            run_methods(backend, narrow, precision)
            backend.inner(wide["x"], None, precision)

        return survey(work, {})

    assert launches("fast") == launches("full")

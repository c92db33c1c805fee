"""The precision "fast": 16-bit integer products, within its bound whatever the points."""

import math

import pytest
import torch

import fastvrf
from fastvrf._accuracy import error_ratio, rms
from fastvrf.backends import BACKENDS
from tests.hard_points import HARD_POINTS, terms_that_round_alike
from tests.ops.conftest import Target
from tests.ops.problems import Sizes, assert_accurate, cotangent, evaluate, problem, structured

CPU = Target("cpu")
LARGE = Sizes((1,), 90, 70, 100, 320, 80)  # enough for every product to be rounded


@pytest.fixture(autouse=True)
def rounding(kernels):
    if not kernels.has_integer_products:
        pytest.skip("16-bit integers are no faster on this processor")


def plain_problem(name, sizes=LARGE, seed=0, **options):
    return problem(name, sizes, gaussian=False, seed=seed, **options)


def changed(tensors, change):
    points = "x" if "x" in tensors else "query"
    new = change({"x": tensors[points], "draws": tensors["omega"], "bias": tensors["bias"]})
    names = {"x": points, "draws": "omega"}
    return tensors | {names[key]: tensor for key, tensor in new.items()}


def fast_features(tensors, **options):
    return fastvrf.rff_features(**tensors, precision="fast", **options)


@pytest.mark.parametrize("name", ["rff_features", "rff_gram", "rff_predict"])
@pytest.mark.parametrize("change", HARD_POINTS)
def test_the_bound_holds_for_hard_points(name, change):
    def make(seed):
        return changed(plain_problem(name, seed=seed), change)

    assert_accurate(name, CPU, make, precision="fast")


def test_the_bound_holds_where_roundings_would_add_up():
    tensors = changed(plain_problem("rff_features", LARGE._replace(d=784)), terms_that_round_alike)
    for size in 0.1, 0.3, 0.5, 1:
        scaled = tensors | {"x": size * tensors["x"]}
        assert_accurate("rff_features", CPU, lambda seed, t=scaled: t, precision="fast")


def test_numbers_under_half_a_step_are_not_lost():
    """Each rounds to 0, and together they are a phase of 0.02."""
    x = torch.full((90, 256), 8e-5)
    x[:, 0] = 2.7
    tensors = {"x": x, "omega": torch.ones(320, 256), "bias": torch.linspace(0, 6, 320)}
    assert_accurate("rff_features", CPU, lambda seed: tensors, wrt=[], precision="fast")


@pytest.mark.parametrize(
    ("name", "activation"), [("rff_gram", "cos"), ("rff_gram", "sincos"), ("rff_krr", "sincos")]
)
@pytest.mark.parametrize("center", [0.2, 30])
def test_gradients_keep_the_bound_far_from_the_origin(name, activation, center):
    def make(seed):
        tensors = problem(name, LARGE, seed=seed)
        points = tensors.keys() & {"x", "query"}
        return tensors | {key: center + 0.1 * tensors[key] for key in points}

    wrt = ["x", "std", "omega"]
    assert_accurate(name, CPU, make, wrt=wrt, activation=activation, precision="fast")


@pytest.mark.parametrize("size", [1e-28, 1e-18, 1e18, 1e28])
def test_gradients_of_any_size_keep_the_bound(size):
    def scaled(output):
        return size * cotangent(output)

    def make(seed):
        return problem("rff_krr", LARGE, seed=seed)

    assert_accurate("rff_krr", CPU, make, cotangent=scaled, precision="fast")


def test_outputs_in_any_units_keep_the_bound():
    """Large weights meet small gradients, so that every output counts."""
    units = torch.logspace(-8, 8, LARGE.C)
    tensors = problem("rff_predict", LARGE)
    same = evaluate("rff_predict", tensors)
    found = evaluate(
        "rff_predict",
        tensors | {"weights": tensors["weights"] * units},
        cotangent=lambda output: cotangent(output) / units,
        precision="fast",
    )
    found["output 0"] = found["output 0"] / units
    found["gradient of weights"] = found["gradient of weights"] * units
    for key, truth in same.items():
        assert error_ratio(found[key], truth, truth.double(), "fast") <= 1, key


@pytest.mark.parametrize("value", [1e4, math.nan, math.inf])
@pytest.mark.parametrize("name", ["rff_features", "rff_predict", "rff_gram"])
def test_one_point_changes_no_bit_of_another(name, value):
    tensors = problem(name, LARGE._replace(m=LARGE.n))
    key = "x" if "x" in tensors else "query"
    spoiled = tensors | {key: tensors[key].clone()}
    spoiled[key][0, 3, 7] = value
    before, after = (
        evaluate(name, t, wrt=[], precision="fast")["output 0"][0] for t in (tensors, spoiled)
    )
    others = torch.arange(LARGE.n) != 3
    columns = others if name == "rff_gram" else slice(None)
    assert torch.equal(before[others][:, columns], after[others][:, columns])
    assert after[3].isnan().all() != math.isfinite(value)


@pytest.mark.parametrize("n", [90, 270], ids=["fused", "stored"])
@pytest.mark.parametrize("activation", ["cos", "sincos"])
def test_the_fit_is_exact_on_the_rounded_features(n, activation):
    """Else α, which is large where the ridge is small, would magnify their difference."""
    tensors = plain_problem("rff_fit", LARGE._replace(n=n))
    tensors["x"][0, ::7] *= 50
    bases = {key: tensors[key] for key in ("x", "omega", "bias")}
    z = fast_features(bases, activation=activation).double()
    gram = fastvrf.rff_gram(**bases, activation=activation, precision="fast")
    assert rms(gram - z @ z.mT) < 1e-6 * rms(gram)  # other roundings would differ by 4e-5
    weights = fastvrf.rff_fit(**tensors, activation=activation, precision="fast")
    exact = z.mT @ fastvrf.krr_solve(z @ z.mT, tensors["y"].double(), tensors["ridge"].double())
    assert rms(weights - exact) < 2e-5 * rms(exact)


def test_a_small_ridge_keeps_the_bound():
    def make(seed):
        tensors = plain_problem("rff_krr", Sizes((1,), 60, 60, 20, 512, 2), seed)
        near = {key: tensors[key] / 8 for key in ("x", "query")}
        return tensors | near | {"ridge": torch.tensor([1e-3])}

    assert_accurate("rff_krr", CPU, make, wrt=[], precision="fast")


@pytest.mark.parametrize("hadamard", [False, True], ids=["dense", "hadamard"])
@pytest.mark.parametrize("center", [0, 30])
def test_the_gram_errs_by_far_less_than_its_sampling_does(hadamard, center):
    tensors = problem("rff_gram", LARGE._replace(D=4096))
    tensors = structured(tensors) if hadamard else tensors
    units = torch.logspace(-2, 2, LARGE.d)
    x = tensors["x"] + center / 10
    tensors |= {"x": x * units, "std": (1 / units)[None], "mean": torch.zeros(1, LARGE.d)}
    fast, full = (
        evaluate("rff_gram", tensors, wrt=[], precision=precision)["output 0"]
        for precision in ("fast", "full")
    )
    exact = (-torch.cdist(x.double(), x.double()).square() / 2).exp()
    assert 0 < rms(fast - full) < rms(full - exact) / 200


@pytest.mark.parametrize(
    ("sizes", "dtype", "activation"),
    [
        (LARGE._replace(d=16), torch.float32, "cos"),
        (LARGE, torch.float64, "cos"),
        (LARGE, torch.float32, "relu"),
    ],
    ids=["narrow", "float64", "relu"],
)
def test_what_is_not_rounded_has_the_bits_of_full(sizes, dtype, activation):
    tensors = problem("rff_krr", sizes, dtype)
    fast, full = (
        evaluate("rff_krr", tensors, activation=activation, precision=precision)
        for precision in ("fast", "full")
    )
    torch.testing.assert_close(fast, full, rtol=0, atol=0)


@pytest.mark.parametrize("threads", [1, 3])
def test_work_that_is_cut_keeps_the_bound(monkeypatch, threads):
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 19)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    tensors = problem("rff_krr", LARGE._replace(tasks=(3,), m=400, D=1100))
    assert_accurate("rff_krr", CPU, lambda seed: tensors, precision="fast")


def test_more_points_than_are_kept_rounded():
    tensors = problem("rff_gram", Sizes((1,), 250, d=9000, D=130))
    assert_accurate("rff_gram", CPU, lambda seed: tensors, wrt=[], precision="fast")

"""The exact grams of wide points: on pairs, split over d, or from differences."""

import pytest
import torch

from fastvrf._accuracy import error_ratio
from fastvrf._triton import watch
from fastvrf.engine.interface import Radial
from tests.triton_kernels.problems import PROFILES

pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")


def problem(n, m, d, span=0.0):
    """Two bursts of points, ``span`` lengthscales apart in their first column."""
    generator = torch.Generator().manual_seed(0)
    shapes = {"x": (n, d), "x2": (m or 0, d), "frequencies": (d,), "grad": (n, m or n)}
    t = {name: torch.randn(1, *shape, generator=generator) for name, shape in shapes.items()}
    t["scales"] = 0.5 + torch.rand(1, d, generator=generator)
    for name in "x", "x2":
        t[name] *= d**-0.5
        t[name][:, ::3, 0] += span
    return {name: tensor for name, tensor in t.items() if tensor.numel()}


def by_differences(t, dtype, waves):
    t = {name: tensor.to(dtype, copy=True).requires_grad_() for name, tensor in t.items()}
    lags = t["x"][:, :, None] - t.get("x2", t["x"])[:, None]
    gram = (-(lags * t["scales"]).square().sum(3) / 2).exp()
    if waves:
        gram = gram * (lags * t["frequencies"]).sum(3).cos()
    gram.backward(t.pop("grad").detach())
    return {"gram": gram} | {name: t[name].grad for name in t if t[name].grad is not None}


def check(backend, t, waves=False):
    """Holds both passes to the accuracy rule, and gives the names of the forward's kernels."""
    given = {name: tensor.to(backend.device_type) for name, tensor in t.items()}
    pairs = backend.pairs(given["x"], given.get("x2"), "full")
    covariance = Radial(PROFILES["rbf"], given["scales"], given["frequencies"] if waves else None)
    kernels = []
    with watch.watching(lambda launch: (kernels.append(launch.kernel.fn.__name__), launch.run())):
        gram, slopes, turns = pairs.radial(covariance, keep=True)
    gradients = pairs.radial_gradients(covariance, given["grad"], slopes, turns)
    ours = {"gram": gram} | gradients._asdict()
    plain, truth = (by_differences(t, dtype, waves) for dtype in (t["x"].dtype, torch.float64))
    for name in truth:
        assert error_ratio(ours[name], plain[name], truth[name]) <= 1, name
    if "x2" not in t:
        assert torch.equal(gram, gram.mT)
        assert (gram.diagonal(dim1=1, dim2=2) == 1).all()
    return " ".join(kernels).replace("_kernel", "")


@pytest.mark.parametrize(
    ("architecture", "n", "m", "d", "kernels"),
    [
        (90, 128, None, 70, "align center halves radial"),
        (90, 33, 40, 68, "center halves halves radial"),
        (90, 20, None, 516, "center halves pair_product radial"),
        (90, 5, 33, 516, "center halves halves pair_product radial"),
        (86, 64, None, 20, "center halves radial"),
    ],
)
def test_points_are_centered_and_split_once(backend_for, architecture, n, m, d, kernels):
    assert check(backend_for(architecture), problem(n, m, d), waves=m is not None) == kernels


def test_a_long_sum_is_not_split_when_the_tiles_fill_the_card(backend_for):
    assert check(backend_for(90, 1), problem(9, None, 516)) == "center halves radial"


@pytest.mark.parametrize(
    ("n", "m", "d", "span", "waves"),
    [(70, None, 17, 1e3, False), (20, 35, 17, 1e3, True), (9, None, 36, 30, True)],
)
def test_near_points_far_from_the_middle_keep_their_digits(backend, n, m, d, span, waves):
    check(backend, problem(n, m, d, span), waves)


def test_a_long_sum_of_differences_is_taken_in_runs(backend):
    check(backend, problem(3, 140, 17, 1e3))


def test_they_do_in_float64_too(backend):
    check(backend, {name: t.double() for name, t in problem(9, 12, 17, 1e6).items()}, waves=True)


@pytest.mark.parametrize(("span", "spread", "found"), [(0, 1, 0), (0, 6, 0), (1e3, 1, 1)])
def test_only_such_tasks_take_their_gradients_from_differences(backend, span, spread, found):
    from fastvrf._triton.distances import Points
    from fastvrf._triton.near_pairs import near_pairs

    t = {
        name: tensor.to(backend.device_type) for name, tensor in problem(20, None, 36, span).items()
    }
    x, scales = spread * t["x"], t["scales"]
    _, slopes, _ = backend.pairs(x, None, "full").radial(
        Radial(PROFILES["rbf"], scales, None), keep=True
    )
    points = Points.of(x, None, scales, None, narrow=False)
    assert near_pairs(points, "rbf", slopes, None).max() == found

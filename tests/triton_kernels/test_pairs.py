"""Float16 pairs keep float32's accuracy, whatever the magnitudes."""

import math

import pytest
import torch

from fastvrf._accuracy import error_ratio
from fastvrf._triton.balance import balance
from fastvrf._triton.halves import RUN
from fastvrf._triton.split import halves
from tests.triton_kernels.problems import METHODS, Sizes, features, on, plain

pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")
SIZES = Sizes(1, 129, 20, 40, 3)
FUSED = "dense", "predict", "fused"


def decades(count, like, span=30):
    """Powers of ten from 10 ** -span to 10 ** span, in no order."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(1))
    return torch.logspace(-span, span, count)[order].to(like.device)


def check_in_units(backend, t, units, methods=FUSED):
    """The accuracy rule once each result is divided by its units, so that small entries count."""
    same, truth = plain(t), plain({name: tensor.double() for name, tensor in t.items()})
    z = features(backend, t)
    for method in methods:
        for name, ours in METHODS[method](z, t).items():
            unit = torch.as_tensor(units.get(name, 1.0), dtype=torch.float64).cpu()
            scaled = (value.cpu().double() / unit for value in (ours, same[name], truth[name]))
            ours, theirs, exact = scaled
            assert error_ratio(ours.float(), theirs.float(), exact) <= 1, name


@pytest.mark.parametrize("d", [68, 2052], ids=["short rows", "long rows"])
def test_a_pair_holds_22_bits_of_each_row(backend, d):
    t = on(backend, Sizes(2, 19 if d < 100 else 3, d, 1, 1))
    x = t["x"] * decades(t["x"].shape[1], t["x"])[:, None]
    x[0, 1] = 0
    pairs, terms = halves(x, std=t["std"][:, None], mean=t["mean"][:, None])
    joined = pairs.unflatten(2, (-1, 2, RUN.value)).double().sum(3).flatten(2)
    wanted = (x * t["std"][:, None]).double()
    error = (joined[..., :d] * terms[..., :1] - wanted).abs()
    assert (error <= 2**-22 * wanted.abs() + 2**-39 * wanted.abs().amax(2, keepdim=True)).all()
    assert not joined[..., d:].any()
    products = x.double() * t["mean"][:, None]
    assert ((terms[..., 1] - products.sum(2)).abs() <= 2**-22 * products.abs().sum(2)).all()


def test_a_column_is_balanced_between_its_finite_peak_and_its_mean(backend):
    draws = torch.zeros(2, 300, 20, device=backend.device_type)
    draws[1, 3], draws[1, 299] = -5, 0.25
    draws[1, 7, :2] = draws.new_tensor([math.inf, math.nan])
    draws[1, 280, 19] = 2.0**99
    powers, inverses = balance(draws).unbind(1)
    assert powers[1].tolist() == [2] * 19 + [2**87]
    assert (powers * inverses == 1).all()


def test_many_draws_are_balanced_in_parts_as_they_are_whole(backend, monkeypatch):
    draws = on(backend, Sizes(2, 1, 20, 300, 1))["draws"]
    draws *= decades(20, draws)
    draws[1, 290, 3] *= 1e6
    whole = balance(draws)
    monkeypatch.setattr("fastvrf._triton.balance.PART_ROWS", 128)
    assert torch.equal(balance(draws), whole)


@pytest.mark.parametrize("idle", ["weight", "column of x"])
def test_one_huge_draw_spoils_no_other_term(backend, idle):
    t = on(backend, SIZES._replace(gaussian=False))
    t["draws"][0, 0, 3] = 1e8
    (t["right"][0, 0] if idle == "weight" else t["x"][0, :, 3]).zero_()
    check_in_units(backend, t, {}, ["predict"])


def test_a_column_of_draws_that_is_tiny_but_for_a_few(backend):
    t = on(backend, SIZES._replace(gaussian=False))
    t["draws"][0, 4:, 3] *= 1e-30
    check_in_units(backend, t, {})


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_huge_points_with_tiny_bases_and_the_reverse(backend, size):
    t = on(backend, SIZES)
    t |= {"x": t["x"] * size, "draws": t["draws"] / size, "mean": t["mean"] / size}
    check_in_units(backend, t, {"x": 1 / size, "mean": size})


def test_huge_points_with_a_tiny_std(backend):
    t = on(backend, SIZES)
    t |= {"x": t["x"] * 1e30, "std": t["std"] / 1e30, "mean": t["mean"] / 1e30}
    check_in_units(backend, t, {"x": 1e-30, "mean": 1e30, "std": 1e30})


def test_columns_in_any_units(backend):
    t = on(backend, SIZES._replace(gaussian=False))
    units = decades(SIZES.d, t["x"])
    t |= {"x": t["x"] * units, "draws": t["draws"] / units}
    check_in_units(backend, t, {"x": 1 / units})


def test_a_tiny_row_keeps_its_digits_beside_a_large_one(backend):
    """With no bias, a small point has a gradient in proportion to its phases."""
    t = on(backend, SIZES._replace(gaussian=False))
    units = decades(SIZES.n, t["x"], 15)[:, None] / 1e15
    t |= {"x": t["x"] * units, "bias": 0 * t["bias"]}
    check_in_units(backend, t, {"x": units}, ["fused"])


@pytest.mark.parametrize("outputs", [3, 33], ids=["fused", "stored"])
def test_outputs_in_any_units(backend, outputs):
    t = on(backend, SIZES._replace(C=outputs))
    units = decades(outputs, t["x"])
    t |= {"right": t["right"] * units, "left": t["left"] / units}
    check_in_units(backend, t, {"predictions": units, "right": 1 / units}, FUSED[1:])


def test_gradients_of_any_size_for_each_point(backend):
    t = on(backend, SIZES._replace(gaussian=False))
    units = decades(SIZES.n, t["x"])[:, None]
    check_in_units(backend, t | {"left": t["left"] * units}, {"x": units, "right": 1e30}, ["fused"])

"""Every kernel, forward and backward, on both sides of every switch: simulated, or on the GPU."""

import math

import pytest
import torch

from fastvrf._accuracy import error_ratio
from fastvrf.backends.cuda.features import LITTLE_WORK
from fastvrf.engine.interface import FeatureMap, Wanted
from tests.triton_kernels.problems import ALL, METHODS, Sizes, check, features, on, plain, ratios

pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")
full = pytest.mark.full
# Each line is named for the switches that it stands beside, with Hopper's tiles.
SIZES = {
    "one of everything": Sizes(16, 1, 1, 1, 1),
    "the last plain phases, small gram and fused outputs": Sizes(1, 32, 16, 64, 32, gaussian=False),
    "the first TF32 phases, large gram and stored outputs": Sizes(1, 33, 17, 65, 33),
    "the last small gram of TF32 phases, shared draws": Sizes(2, 32, 36, 129, 17, shared=True),
    "the last fused gram, large tiles, split sums": Sizes(1, 128, 32, 260, 3, gaussian=False),
    "the first pairs and stored gram, over a tile's edge": Sizes(1, 129, 65, 130, 40),
    "small tiles of pairs": Sizes(5, 26, 20, 65, 2, gaussian=False, shared=True),
}
MORE_SIZES = {
    "the last fused gram of the portable and plain tiles": Sizes(2, 64, 20, 70, 64),
    "their first stored gram and wide product": Sizes(2, 65, 65, 66, 65, shared=True),
    "tasks enough to fill the card unsplit": Sizes(25, 9, 20, 256, 2),
    "three tiles of points": Sizes(1, 300, 20, 130, 5),
    "rows long enough to be split two at a time": Sizes(1, 131, 2050, 9, 2),
}
CASES = [pytest.param(sizes, id=why) for why, sizes in SIZES.items()]
CASES += [pytest.param(sizes, id=why, marks=full) for why, sizes in MORE_SIZES.items()]


@pytest.mark.parametrize("sizes", CASES)
def test_float32_with_hoppers_tiles(backend, sizes):
    check(backend, on(backend, sizes))


@pytest.mark.parametrize("sizes", [Sizes(1, 33, 17, 65, 3), Sizes(1, 130, 70, 36, 33)], ids=str)
def test_float32_with_the_portable_tiles(backend_for, sizes):
    backend = backend_for(86)
    check(backend, on(backend, sizes))


@pytest.mark.parametrize(
    "sizes",
    [Sizes(1, 129, 20, 66, 3), Sizes(1, 129, 20, 66, 33), Sizes(4, 40, 20, 66, 3, stacked=True)],
    ids=str,
)
def test_many_points_with_too_little_work_for_pairs(backend, sizes, monkeypatch):
    monkeypatch.setattr("fastvrf.backends.cuda.features.LITTLE_WORK", LITTLE_WORK)
    t = on(backend, sizes)
    assert not features(backend, t).splits
    check(backend, t)


@pytest.mark.parametrize("sizes", [Sizes(2, 9, 17, 30, 3), Sizes(1, 65, 5, 70, 65)], ids=str)
def test_float64(backend, sizes):
    check(backend, on(backend, sizes, torch.float64))


@pytest.mark.parametrize(
    "wanted", [Wanted(True, False), Wanted(False, True), Wanted(False, False, True)], ids=str
)
def test_only_wanted_gradients_are_given(backend, wanted):
    t = on(backend, Sizes(2, 9, 20, 30, 3))
    gradients = features(backend, t).pull_back(t["left"], t["right"], wanted)._asdict()
    given = {name: value for name, value in gradients.items() if value is not None}
    names = {"x", "mean", "std"}, {"draws", "bias"}, {"right"}
    assert set(given) == names[wanted.index(True)]
    assert max(ratios(given, t).values()) <= 1


@pytest.mark.parametrize("tasks", [1, 2], ids=["floats", "pairs"])
def test_no_left_stands_for_the_identity(backend, tasks):
    t = on(backend, Sizes(tasks, 70, 20, 70, 70, stacked=True))
    t["left"] = torch.eye(70, device=backend.device_type).expand(tasks, -1, -1)
    gradients = features(backend, t).pull_back(None, t["right"], ALL)
    assert max(ratios(gradients._asdict(), t).values()) <= 1


@pytest.mark.parametrize("n", [80, 180], ids=["floats", "floats and pairs"])
def test_gram_of_two_sets_of_points(backend, n):
    t = on(backend, Sizes(2, n, 20, 50, 1))
    first, second = (features(backend, t | {"x": x}) for x in t["x"].split([45, n - 45], 1))
    same, truth = plain(t), plain({name: tensor.double() for name, tensor in t.items()})
    assert error_ratio(first.gram(second), *(p["gram"][:, :45, 45:] for p in (same, truth))) <= 1


@pytest.mark.parametrize(
    ("n", "m", "k"), [(33, 32, 5), (32, 33, 33), (33, 130, 260), (7, None, 9), (130, None, 33)]
)
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_inner(backend, n, m, k, transposed):
    t = on(backend, Sizes(1, n, k, m or 1, 1))
    a, b = (
        t[key].mT.contiguous().mT if name in transposed else t[key]
        for name, key in (("a", "x"), ("b", "draws"))
    )
    ours = backend.inner(a, b if m else None, "full")
    a, b = a.cpu(), (b if m else a).cpu()
    assert error_ratio(ours, a @ b.mT, a.double() @ b.double().mT) <= 1
    assert m or torch.equal(ours, ours.mT)


@pytest.mark.parametrize(
    ("sizes", "methods"),
    [
        pytest.param(Sizes(1, 16, 2916, 64, 4), ["gram", "predict"], id="d = 2,916"),
        pytest.param(Sizes(1, 16, 2916, 64, 4), ["dense", "pull_back"], id="and back", marks=full),
        pytest.param(Sizes(1, 129, 2916, 64, 4), ["predict", "fused"], id="as pairs", marks=full),
        pytest.param(Sizes(1, 16, 20, 65536, 4), ["gram"], id="D = 65,536", marks=full),
    ],
)
def test_long_sums_keep_their_accuracy(backend_for, sizes, methods):
    backend = backend_for(90, 1)  # one processor: no sum is split just to fill the card
    check(backend, on(backend, sizes), methods)


@full
def test_a_long_stored_product_keeps_its_accuracy(backend_for):
    backend = backend_for(90, 1)
    a = torch.rand(1, 16, 65536, generator=torch.Generator().manual_seed(0))  # no cancellation
    ours = backend.inner(a.to(backend.device_type), None, "full")
    assert error_ratio(ours, a @ a.mT, a.double() @ a.double().mT) <= 1


@pytest.mark.parametrize(("n", "d"), [(32, 1), (32, 16), (32, 17), (32, 40), (129, 17), (129, 40)])
@pytest.mark.parametrize("size", [1e2, 1e5])
def test_large_phases_are_as_accurate_as_in_plain_torch(backend, n, d, size):
    t = on(backend, Sizes(1, n, d, 64, 1, gaussian=False))
    check(backend, t | {"x": size * t["x"]}, ["dense"])


def test_cosine_and_sine_hold_their_stated_error(backend):
    generator = torch.Generator().manual_seed(0)
    sizes = 10 ** (15 * torch.rand(960, generator=generator))
    edges = torch.tensor([0, 1e-30, math.pi / 2, math.pi, 65535.996, 65536, 65536.008, 1e9])
    finite = torch.cat([sizes, -sizes, edges, -edges, 8 * torch.randn(1000, generator=generator)])
    phases = torch.cat([finite, torch.tensor([3e38, math.nan, math.inf, -math.inf])])
    t = on(backend, Sizes(1, 1, 1, len(phases), 1, gaussian=False))
    t |= {"x": 0 * t["x"], "bias": phases[None].to(backend.device_type)}
    z = backend.features(t["x"], FeatureMap(t["draws"], t["bias"], None, None, 1.0), "full")
    minus_sine = z.pull_back(None, torch.ones_like(t["right"]), Wanted(False, True)).bias
    for ours, function in (z.dense(), torch.cos), (-minus_sine, torch.sin):
        values, (huge, *undefined) = ours.flatten().cpu().split([len(finite), 4])
        assert (values - function(finite.double())).abs().max() <= 2.5e-7
        assert abs(huge) <= 1
        assert all(value.isnan() for value in undefined)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_bad_point_spoils_only_itself(backend, poison):
    t = on(backend, Sizes(2, 5, 20, 30, 2, shared=True))
    spoiled = t | {"x": t["x"].clone()}
    spoiled["x"][0, 3, 7] = poison
    for method, name in ("predict", "predictions"), ("pull_back", "x"):
        clean, ours = (METHODS[method](features(backend, u), u)[name] for u in (t, spoiled))
        clean[0, 3] = math.nan
        torch.testing.assert_close(ours, clean, rtol=0, atol=0, equal_nan=True)

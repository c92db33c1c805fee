"""How work is shared out: stacks of tasks, split sums, loops of several turns, and pieces."""

import math

import pytest
import torch

from fastvrf._triton import watch
from fastvrf._triton.backward import backward
from fastvrf._triton.gram import gram
from fastvrf._triton.pair_product import pair_product
from fastvrf._triton.predict import predict
from fastvrf._triton.product import product
from fastvrf._triton.split import empty_pairs
from fastvrf._triton.tiles import HOPPER, Tile
from fastvrf.backends.cuda import features as cuda_features
from tests.triton_kernels.problems import METHODS, Sizes, check, features, on

pytestmark = [pytest.mark.usefixtures("unwritten_memory_is_nan")]
if not torch.cuda.is_available():  # many tiles are slow to simulate
    pytestmark.append(pytest.mark.full)
STACKED = Sizes(7, 19, 20, 70, 3, stacked=True)


@pytest.fixture
def one_processor(backend_for):
    """No sum is split, and no stack kept low, just to fill the card."""
    return backend_for(90, 1)


@pytest.fixture
def launches():
    """Each launch's kernel, with its arguments by name."""
    found = []

    def note(launch):
        arguments = dict(zip(launch.kernel.arg_names, launch.arguments, strict=False))
        found.append((launch.kernel.fn.__name__.removesuffix("_kernel"), arguments))
        launch.run()

    with watch.watching(note):
        yield found


def largest(launches, argument):
    values = [(name, given[argument]) for name, given in launches if argument in given]
    return dict(sorted(values))


def with_tiles(backend, tile):
    like = torch.empty(0, device=backend.device_type)
    plan = backend.plan(like, "full")._replace(tiles=dict.fromkeys(HOPPER, tile))
    backend.plans[like.device, like.dtype, "full"] = plan
    return backend


@pytest.mark.parametrize("sizes", [STACKED, Sizes(3, 75, 20, 70, 5, stacked=True)], ids=str)
def test_tasks_that_share_draws_share_tiles(one_processor, launches, sizes):
    check(one_processor, on(one_processor, sizes))
    stacks = {name for name, height in largest(launches, "stack").items() if height > 1}
    assert stacks - {"gram"} == {"features", "predict", "backward"}
    assert ("gram" in stacks) == (sizes.n <= 64)


def test_stacks_whose_sums_are_split(backend_for, launches):
    backend = with_tiles(backend_for(90, 8), Tile(64, 64, 16, 4, 2))
    check(backend, on(backend, STACKED._replace(D=400)), ["gram", "predict", "fused"])
    cut = {name for name, given in launches if given.get("stack", 1) > 1}
    cut &= {name for name, given in launches if given.get("splits", given.get("base_parts")) != 1}
    assert cut == {"gram", "predict", "backward"}
    assert sum(name in cut for name, _ in launches) == 3  # in one piece


def test_tasks_whose_operands_lie_apart(one_processor):
    t = on(one_processor, STACKED._replace(D=68))
    t["left"] = t["left"].repeat(1, 2, 1)[:, : STACKED.n]
    t["right"] = t["right"].mT.repeat(1, 2, 1)[:, : STACKED.C].mT
    check(one_processor, t, ["predict", "fused"])


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["x", "left", "right"])
def test_a_bad_task_spoils_no_other_in_its_stack(one_processor, name, poison):
    t = on(one_processor, STACKED._replace(D=20))
    spoiled = t | {name: t[name].clone()}
    spoiled[name][1, 3, 2] = poison
    others = [0, *range(2, STACKED.T)]
    for method in {"x": ["gram", "predict"], "left": [], "right": ["predict"]}[name] + ["fused"]:
        clean, ours = (METHODS[method](features(one_processor, u), u) for u in (t, spoiled))
        assert all(torch.equal(ours[key][others], clean[key][others]) for key in clean)
    assert not ours["x"][1].isfinite().all()


@pytest.mark.parametrize("pairs", [False, True], ids=["floats", "pairs"])
def test_every_loop_takes_several_turns(one_processor, launches, monkeypatch, pairs):
    monkeypatch.setattr(cuda_features, "FEW_POINTS", 0 if pairs else 128)
    backend = with_tiles(one_processor, Tile(16, 32, 16, 4, 2))
    check(backend, on(backend, Sizes(1, 16, 70, 70, 18)), ["gram", "predict"])
    check(backend, on(backend, Sizes(1, 35, 36, 70, 18)), ["gram", "pull_back", "fused"])
    assert min(largest(launches, "steps").values()) > 1
    assert largest(launches, "steps").keys() == {"gram", "predict", "product", "pair_product"}
    for argument in "base_steps", "point_steps":
        assert largest(launches, argument)["backward"] > 1


@pytest.mark.parametrize("outputs", [32, 33])
def test_features_are_stored_only_for_many_outputs(backend, launches, outputs):
    t = on(backend, Sizes(1, 3, 4, 8, outputs))
    for method in "predict", "project", "fused":
        launches.clear()
        check(backend, t, [method])
        assert sum(name == "features" for name, _ in launches) == (outputs > 32)
        assert sum(name == "backward" for name, _ in launches) <= 1


def test_the_deepest_tiles_that_the_tuner_may_choose(simulate):
    backend = with_tiles(simulate(90, 1), Tile(64, 16, 64, 4, 2))
    check(backend, on(backend, Sizes(1, 129, 130, 20, 33)), ["gram", "predict", "fused"])


@pytest.mark.parametrize("outputs", [1, 17], ids=["points first", "bases first"])
def test_both_of_the_backward_sums_are_split(backend_for, launches, outputs):
    backend = backend_for(90, 12)
    check(backend, on(backend, Sizes(1, 260, 17, 270, outputs)), ["fused"])
    assert largest(launches, "base_parts")["backward"] > 1
    assert largest(launches, "point_parts")["backward"] > 1


def test_more_parts_than_their_sum_takes_at_once(backend_for, launches):
    backend = backend_for(90, 18)
    check(backend, on(backend, Sizes(1, 3, 4, 2304, 1)), ["predict", "fused"])
    assert largest(launches, "count")["sum"] > 8
    assert largest(launches, "base_parts")["backward"] > 16


@pytest.mark.parametrize(
    ("sizes", "numbers"),
    [
        pytest.param(Sizes(3, 13, 4, 72, 33), 30 * 128, id="whole tasks"),
        pytest.param(Sizes(2, 13, 4, 72, 33), 8 * 128, id="rows of a task"),
        pytest.param(Sizes(2, 5, 20, 260, 2, shared=True), 128 * 64, id="shared draws"),
        pytest.param(Sizes(2, 5, 20, 260, 2), 128 * 64, id="each task's draws"),
        pytest.param(Sizes(3, 60, 17, 4, 2, stacked=True), 128 * 64, id="narrow points"),
    ],
)
def test_pieces_add_up_and_bound_the_temporaries(backend, launches, monkeypatch, sizes, numbers):
    monkeypatch.setattr(cuda_features, "FEW_POINTS", 0)
    backend.workspace = 8 * 4 * numbers  # an eighth of it holds this many
    check(backend, on(backend, sizes), ["gram", "predict", "project", "pull_back", "fused"])
    made = [given["z"] for name, given in launches if name == "features"]
    made += [given["totals"].slopes for name, given in launches if name == "backward"]
    made += [given["pairs"] for name, given in launches if name == "halves" and sizes.d > 16]
    assert numbers / 2 < max(m.start.nbytes / 4 for m in made if m.rows) <= numbers


def test_a_second_set_of_points_splits_the_draws_in_pieces_too(simulated):
    simulated.workspace, t, made = 8 * 4 * 128 * 320, on(simulated, Sizes(1, 129, 300, 256, 1)), []
    few = features(simulated, t | {"x": t["x"][:, :2]})
    with watch.watching(made.append):
        few.gram(few.at(t["x"]))
    draws = [each.arguments[0].start for each in made if "balance" in each.kernel.fn.__name__]
    assert [each.shape[1] for each in draws] == [128, 128]


@pytest.mark.parametrize("sizes", [Sizes(3, 20, 4, 4096, 8), Sizes(3, 70, 4, 4096, 70)], ids=str)
def test_the_parts_of_a_sum_fit_in_a_temporary(simulate, sizes):
    """On a card that would otherwise take many more of them."""
    backend, made = simulate(90, 132), []
    backend.workspace = 8 * 4 * sizes.T * sizes.n * sizes.n * 5
    t = on(backend, sizes)
    plan = backend.plan(t["x"], "full")
    inputs, pairs = features(backend, t).inputs, empty_pairs(t["x"], sizes.T, sizes.n, sizes.D)
    wide = torch.empty(sizes.T, sizes.n, sizes.D)
    for launch in (
        lambda: gram(plan, inputs, 1.0),
        lambda: predict(plan, inputs, 1.0, t["right"][..., :32]),
        lambda: pair_product(plan, pairs, pairs, 1.0),
        lambda: product(plan, wide, wide.mT, symmetric=True),
        lambda: backward(plan, inputs, 1.0, t["left"], t["right"], width=sizes.n),
    ):
        with watch.watching(made.append):
            launch()
        parts = next(each for each in made[::-1] if "sum" in each.kernel.fn.__name__).arguments[0]
        assert 0.7 < parts.start.nbytes / plan.scratch < 1.05  # rows are padded to 16 bytes

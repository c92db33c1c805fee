"""The benchmark of odd shapes draws what it promises, and shows the worst of them."""

import re
from itertools import islice
from types import SimpleNamespace

import pytest

import fastvrf
from bench import odd_shapes as shapes
from bench.parts import PARTS


def drawn(seed, count=300):
    return list(islice(shapes.random_shapes(seed), count))


def test_a_seed_decides_the_cases_and_they_reach_every_choice():
    cases = drawn(0)
    assert cases == drawn(0) != drawn(1)
    assert {case.operator for case in cases} == set(shapes.ARGUMENTS)
    names = {name for case in cases for name in case.names()}
    for field in ("shared", "trained"):
        assert {name for case in cases for name in getattr(case, field).split()} == names
    for letter, largest in shapes.LARGEST.items():
        sizes = [case.sizes[letter] for case in cases if letter in case.sizes]
        assert min(sizes) == 1
        assert max(sizes) > largest / 3


def test_straightforward_torch_agrees_with_us_on_small_cases(monkeypatch):
    monkeypatch.setattr(shapes, "LARGEST", dict.fromkeys(shapes.LARGEST, 12))
    for case in drawn(0, 80):
        assert shapes.error(case._replace(extras=f"{case.extras} float64"), "cpu") <= 1, case


def timed(seconds):
    """Results with these times, ours and torch's, for each shape."""
    rows = [
        {"case": f"random-shape {name}", "contender": contender, "seconds": time, "seed": 7}
        for name, times in seconds.items()
        for contender, time in zip(["fastvrf", "straightforward"], times, strict=True)
    ]
    return {"rows": rows}


def test_the_table_has_the_worst_first_and_names_the_seed():
    results = timed({"fast": (1, 8), "slow": (4, 1), "slow but mostly Python": (1e-4, 5e-5)})
    table, summary = PARTS["random-shapes"].tables(results)
    assert re.findall(r"([\d.]+)×", table) == ["0.25", "0.50", "8.00"]
    assert "3 speed-ups is 1.00×" in summary
    assert "--seed 7" in summary


@pytest.mark.parametrize(
    ("slowdowns", "brief", "share", "worst"),
    [
        ([1.3, 1.9, 1.3, 1.2], 200, "3 of 100, or 3.0% (target 3)", "1.90 times its time (target"),
        ([1.3, 2.1, 1.3, 1.3], 200, "4 of 100, or 4.0% (**misses** 3)", "2.10 times its time (**"),
        ([1.3, 1.9, 1.3, 1.2], 199, "3 of 100, or 3.0% (incomplete", "1.90 times its time (inc"),
    ],
)
def test_the_targets_count_the_calls_that_are_noticed(slowdowns, brief, share, worst):
    seconds = {f"slow {index}": (time, 1) for index, time in enumerate(slowdowns)}
    seconds |= {f"fast {index}": (1, 2) for index in range(96)}
    seconds |= {f"brief {index}": (1e-4, 1e-5) for index in range(brief)}
    shares, worsts = PARTS["random-shapes"].targets(timed(seconds))
    assert shares[1].startswith(share)
    assert worsts[0].endswith("slow 1")
    assert worsts[1].startswith(worst)


def test_a_run_has_300_shapes_on_a_fresh_seed(monkeypatch):
    def names(seed):
        options = SimpleNamespace(seed=seed, smoke=False, device="cpu")
        return {case.name for case in PARTS["random-shapes"].cases(options)}

    monkeypatch.setattr("secrets.randbelow", lambda limit: 5)
    assert names(None) == names(5) != names(0)
    assert len(names(5)) == 300


@pytest.mark.parametrize("activation", ["sincos", "relu"])
def test_both_sides_take_the_activation(activation):
    sizes = {"T": 2, "n": 3, "d": 4, "D": 5}
    case = shapes.Shape("rff_features", sizes, extras=f"{activation} float64")
    tensors = shapes.inputs(case, 0, "cpu")
    expected = fastvrf.reference.rff_features(**tensors, activation=activation)
    for make_run in shapes.ours, shapes.rival:
        assert (make_run(case, tensors)()[0] - expected).abs().max() < 1e-12

"""The benchmark of odd shapes draws what it promises, and shows the worst of them."""

import re
from itertools import islice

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


def test_the_table_has_the_worst_first_and_the_summary_counts_them():
    seconds = {"fast": (1, 8), "slow": (4, 1), "slow but mostly Python": (1e-4, 5e-5)}
    rows = [
        {"case": f"random-shape {name}", "contender": contender, "seconds": time}
        for name, times in seconds.items()
        for contender, time in zip(["fastvrf", "straightforward"], times, strict=True)
    ]
    table, summary = PARTS["random-shapes"].tables({"rows": rows})
    assert re.findall(r"([\d.]+)×", table) == ["0.25", "0.50", "8.00"]
    assert "3 speed-ups is 1.00×" in summary
    assert "2 calls over 0.2 ms, 1 take over" in summary


@pytest.mark.parametrize("activation", ["sincos", "relu"])
def test_both_sides_take_the_activation(activation):
    sizes = {"T": 2, "n": 3, "d": 4, "D": 5}
    case = shapes.Shape("rff_features", sizes, extras=f"{activation} float64")
    tensors = shapes.inputs(case, 0, "cpu")
    expected = fastvrf.reference.rff_features(**tensors, activation=activation)
    for make_run in shapes.ours, shapes.rival:
        assert (make_run(case, tensors)()[0] - expected).abs().max() < 1e-12

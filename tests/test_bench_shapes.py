"""The benchmark of odd shapes draws what it promises, and times no wrong answer in silence."""

import sys
from itertools import islice

import pytest

import fastvrf
from bench import shapes


def drawn(seed, count=300):
    return list(islice(shapes.random_cases(seed), count))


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


def test_the_command_lists_the_worst_and_fails_on_a_wrong_answer(monkeypatch, capsys):
    monkeypatch.setattr(shapes, "OF_NOTE", [shapes.Case("gram", {"T": 2, "n": 3, "d": 4})] * 3)
    monkeypatch.setattr(sys, "argv", ["shapes", "--of-note", "--worst", "2", "--seconds", "0"])
    shapes.main()
    text = capsys.readouterr().out
    assert text.count("| `gram` | T 2, n 3, d 4 |") == 2
    assert "The geometric mean of 3 speed-ups" in text
    gram = fastvrf.gram
    monkeypatch.setattr(fastvrf, "gram", lambda **tensors: 1.001 * gram(**tensors))
    with pytest.raises(SystemExit, match="what the accuracy rule allows"):
        shapes.main()


@pytest.mark.parametrize("activation", ["sincos", "relu"])
def test_both_sides_take_the_activation(activation):
    case = shapes._sized("rff_features", "T2 n3 d4 D5", "", "", f"{activation} float64")
    tensors = shapes.inputs(case, 0, "cpu")
    expected = fastvrf.reference.rff_features(**tensors, activation=activation)
    for ours in True, False:
        assert (shapes.as_run(case, tensors, ours)()[0] - expected).abs().max() < 1e-12

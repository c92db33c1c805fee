"""The timer, and the checks of an answer."""

import pytest
import torch

from fastvrf.diagnostics import timer
from fastvrf.diagnostics.answers import WrongAnswerError, require_accurate, require_close


@pytest.fixture
def taking(monkeypatch):
    """Makes a call that takes each of these seconds in turn, on an imaginary clock."""
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[-1])

    def taking(*seconds):
        remaining = list(seconds)
        return lambda: now.append(now[-1] + remaining.pop(0))

    return taking


def test_the_first_calls_are_left_out(taking):
    warm_ups = [9] * timer.WARM_UPS
    calls = [taking(*warm_ups, *range(first, first + timer.ROUNDS)) for first in (0, 10)]
    middle = (timer.ROUNDS - 1) / 2
    assert timer.measure(calls, "cpu") == [middle, 10 + middle]


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [([9, 1, 2, 3], 2), ([1, 1, 1, 2, 2, 2, 2], 2), ([30, 25], 25), ([60], 60)],
    ids=["four calls", "to the budget", "slow", "one call"],
)
def test_an_estimate_keeps_to_its_budget(taking, seconds, expected):
    assert timer.estimate_seconds(taking(*seconds), "cpu", budget=10) == expected


def test_the_wait_for_a_device_is_timed(taking, monkeypatch):
    wait = taking(5)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device: wait())
    assert next(timer.rounds([taking(1)], "cuda")) == [6]


@pytest.mark.parametrize("factor", [1.002, torch.nan])
def test_one_wrong_result_spoils_an_answer(factor):
    right = [torch.ones(16), torch.ones(16)]
    wrong = [right[0], factor * right[1]]
    truth = [result.double() for result in right]
    require_accurate(right, right, truth)
    require_close(right, truth)
    with pytest.raises(WrongAnswerError):
        require_accurate(wrong, right, truth)
    with pytest.raises(WrongAnswerError):
        require_close(wrong, truth)

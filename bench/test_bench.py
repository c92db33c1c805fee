"""The loop that times every case: one test for each turn of each contender.

The tests of a case follow each other, and only the case in hand keeps its inputs.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import pytest
import torch

from bench.harness import machine
from bench.harness.case import Case, Prepare
from bench.harness.options import Options
from bench.parts import cases_of
from fastvrf.diagnostics.memory import peak_memory
from fastvrf.diagnostics.timer import estimate_seconds, synchronized, time_once


class WarmCall(NamedTuple):
    """A contender's call after its first turn, with the rough time that it takes."""

    run: Callable[[], object]
    seconds: float


class CaseInHand:
    """What the turns of one case share."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.calls: dict[str, WarmCall] = {}

    @functools.cached_property
    def prepare(self) -> Prepare:
        torch.manual_seed(1)  # for what libraries draw; with 0 they would repeat the inputs
        return self.case.set_up()


_in_hand = functools.lru_cache(maxsize=1)(CaseInHand)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    options = Options.starting_now(metafunc.config.option)
    turns = [
        pytest.param(options, case, turn, contender, id=f"{case.name}-{turn}-{contender}")
        for case in cases_of(metafunc.config.option.parts, options)
        for turn in range(1 if case.measures_itself else min(options.turns, case.most_turns))
        for contender in case.contenders
    ]
    metafunc.parametrize(("options", "case", "turn", "contender"), turns)


def test_case(benchmark: Any, options: Options, case: Case, turn: int, contender: str) -> None:
    benchmark.group = case.name
    in_hand = _in_hand(case)
    if options.device == "cpu":
        machine.wait_until_idle()
    with case.context(contender):
        if turn == 0:
            run, figures = in_hand.prepare(contender)
            benchmark.extra_info |= figures
            if case.measures_itself:
                benchmark.extra_info |= benchmark.pedantic(run)
                return
            in_hand.calls[contender] = _warm_up(benchmark, run, options.device)
        if contender not in in_hand.calls:
            pytest.skip("it did not take the first turn")
        call = in_hand.calls[contender]
        if call.seconds >= 1 and turn >= 2:
            pytest.skip("two turns serve for a call that takes seconds")
        _take_turn(benchmark, call, 0.01 if options.smoke else case.turn_seconds, options.device)


def _warm_up(benchmark: Any, run: Callable[[], object], device: str) -> WarmCall:
    """Make a contender's first calls, to note its peak memory and to learn its rough time."""

    def note_memory() -> None:
        benchmark.extra_info["memory"] = peak_memory(synchronized(run, device), device)

    seconds = time_once(note_memory, device)
    if seconds <= 1:
        seconds = estimate_seconds(run, device, 0.05)
    return WarmCall(run, seconds)


def _take_turn(benchmark: Any, call: WarmCall, budget: float, device: str) -> None:
    """Time a call for about ``budget`` seconds, and on a GPU take the device's own time too."""
    count = min(1000, 1 + int(budget / call.seconds))
    warm_ups = (count + 3) // 4 if call.seconds < 0.1 else 0
    benchmark.pedantic(synchronized(call.run, device), rounds=count, warmup_rounds=warm_ups)
    if device == "cuda":
        samples = min(5, 1 + count // 10)
        benchmark.extra_info["device"] = [machine.device_time(*call) for _ in range(samples)]

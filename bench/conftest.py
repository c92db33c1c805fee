"""Options, and the one way in which anything is timed.

Every benchmark has the parameters ``case``, ``contender`` and ``turn``, and those of one case
follow each other.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from bench import machine
from bench.result_files import OUT_OF_TIME
from bench.tuned import tf32
from fastvrf.diagnostics.memory import peak_memory, warm_allocator

TURNS = 5  # contenders take turns, so that a noisy moment does not fall on one of them
Measure = Callable[[Callable[[], Callable[[], object]]], None]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])
    parser.addoption("--smoke", action="store_true")
    parser.addoption("--turns", type=int, default=TURNS)
    parser.addoption("--deadline", type=float, default=float("inf"))


def turns(config: pytest.Config) -> range:
    return range(1 if config.getoption("smoke") else config.getoption("turns"))


def skip_if_late(config: pytest.Config) -> None:
    if time.time() > config.getoption("deadline"):
        pytest.skip(OUT_OF_TIME)


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> Iterator[str]:
    warm_allocator()
    with tf32(False):  # the environment can turn it on
        yield pytestconfig.getoption("device")


@pytest.fixture(scope="session")
def prepared() -> dict[tuple[str, str], Any]:
    """The calls of the case in hand, with the time that one takes."""
    return {}


@pytest.fixture
def measure(
    benchmark: Any,
    device: str,
    case: str,
    contender: str,
    turn: int,
    prepared: dict[tuple[str, str], Any],
    pytestconfig: pytest.Config,
) -> Measure:
    """``measure(prepare)`` takes one turn. ``prepare`` checks the answer and gives the call."""

    def first_calls(run: Callable[[], object]) -> float:
        """Note the call's memory, and give its rough time."""
        start = time.perf_counter()
        benchmark.extra_info["memory"] = peak_memory(machine.synchronised(run, device), device)
        seconds = time.perf_counter() - start
        return seconds if seconds > 1 else machine.median_time(run, device, 0.05)

    def measure(prepare: Callable[[], Callable[[], object]]) -> None:
        benchmark.group = case
        if any(other != case for other, _ in prepared):
            prepared.clear()
        if turn == 0:
            run = prepare()
            prepared[case, contender] = run, first_calls(run)
        if (case, contender) not in prepared:
            pytest.skip("it did not take the first turn")
        run, seconds = prepared[case, contender]
        if seconds >= 1 and turn >= 2:
            pytest.skip("two turns serve for a call that takes seconds")
        budget = 0.01 if pytestconfig.getoption("smoke") else 0.15
        rounds = min(1000, 1 + int(budget / seconds))
        warm_up = (rounds + 3) // 4 if seconds < 0.1 else 0
        benchmark.pedantic(machine.synchronised(run, device), rounds=rounds, warmup_rounds=warm_up)
        if device == "cuda":
            samples = range(min(5, 1 + rounds // 10))
            benchmark.extra_info["device"] = [machine.device_time(run, seconds) for _ in samples]

    return measure

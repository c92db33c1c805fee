"""Options, and the one way in which anything is timed."""

import time
from collections.abc import Callable
from typing import Any

import pytest

from bench import machine
from fastvrf.cli.checks.memory import peak_memory, warm_allocator

TURNS = 5  # contenders take turns, so that a noisy moment does not fall on one of them
Measure = Callable[[str, str, Callable[[], Callable[[], object] | None]], None]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])
    parser.addoption("--smoke", action="store_true")
    parser.addoption("--turns", type=int, default=TURNS)
    parser.addoption("--deadline", type=float, default=float("inf"))


def turns(config: pytest.Config) -> range:
    return range(1 if config.getoption("smoke") else config.getoption("turns"))


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> str:
    warm_allocator()
    return pytestconfig.getoption("device")


@pytest.fixture(scope="session")
def prepared() -> dict[tuple[str, str], Any]:
    """The calls of the case in hand, with the time that one takes."""
    return {}


@pytest.fixture
def measure(benchmark: Any, device: str, turn: int, prepared: dict, pytestconfig: Any) -> Measure:
    """``measure(case, contender, prepare)``: ``prepare`` checks the answer and gives the call."""

    def measure(case: str, contender: str, prepare: Callable[[], Any]) -> None:
        benchmark.group = case
        benchmark.extra_info["contender"] = contender
        if any(other != case for other, _ in prepared):
            prepared.clear()
        if (case, contender) not in prepared:
            run = prepare() if turn == 0 else None
            if run is None:
                pytest.skip(f"{contender} does not run {case}")
            run, start = machine.synchronised(run, device), time.perf_counter()
            benchmark.extra_info["memory"] = peak_memory(run, device)
            slow = time.perf_counter() - start > 1
            prepared[case, contender] = run, 1 if slow else machine.median_time(run, device, 0.05)
        run, seconds = prepared[case, contender]
        if seconds >= 1 and turn >= 2:
            pytest.skip("two turns serve for a call that takes seconds")
        budget = 0.01 if pytestconfig.getoption("smoke") else 0.15
        rounds = min(1000, 1 + int(budget / seconds))
        benchmark.pedantic(run, rounds=rounds, warmup_rounds=(rounds + 3) // 4 * (seconds < 0.1))

    return measure

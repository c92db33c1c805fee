"""Gram, predict, train and solve on every workload, against every rival."""

import functools
from typing import Any

import pytest

from bench import workloads
from bench.conftest import Measure, skip_if_late, turns
from bench.contenders import CONTENDERS, Problem, WrongAnswerError
from bench.tuned import tf32
from bench.workloads import Cell
from fastvrf.diagnostics.jobs import Run

_problem = functools.lru_cache(maxsize=1)(Problem)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    device, smoke = map(metafunc.config.getoption, ("device", "smoke"))
    cases = [
        pytest.param(f"job {cell}", cell, turn, contender, id=f"{cell}-{turn}-{contender}")
        for cell in workloads.cells(device, smoke)
        for turn in turns(metafunc.config)
        for contender in CONTENDERS
    ]
    metafunc.parametrize(("case", "cell", "turn", "contender"), cases)


def test_job(
    measure: Measure,
    benchmark: Any,
    cell: Cell,
    contender: str,
    device: str,
    pytestconfig: pytest.Config,
) -> None:
    entry = CONTENDERS[contender]
    compiler = "aot_eager" if pytestconfig.getoption("smoke") else "inductor"

    def prepare() -> Run:
        if reason := entry.declines(cell, device):
            pytest.skip(reason)
        if entry.slow_to_start:
            skip_if_late(pytestconfig)
        with tf32(False):  # the inputs of a solve come from a product
            problem = _problem(cell, device, compiler)
        try:
            run, benchmark.extra_info["error"] = problem.checked(entry)
        except (ModuleNotFoundError, WrongAnswerError) as error:
            if entry.is_ours or (entry.precision == "full" and isinstance(error, WrongAnswerError)):
                raise
            pytest.skip(str(error))
        return run

    with tf32(entry.tf32):
        measure(prepare)

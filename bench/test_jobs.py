"""Gram, predict, train and solve on every workload, against every rival."""

import functools
import time

import pytest
from torch import Tensor

from bench import machine, workloads
from bench.conftest import Measure, turns
from bench.rivals import GRAPHED, RIVALS, Run, plain
from bench.workloads import Cell
from fastvrf._accuracy import error_ratio, rms

_SLOW_TO_PREPARE = ("compiled", "GPyTorch", "scikit-learn")
_PER_TASK = ("x", "y", "query", "omega", "mean", "std", "gram", "grad")
_CHECKED_TASKS, _CHECKED_QUERIES = 16, 1500


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    device, smoke = map(metafunc.config.getoption, ("device", "smoke"))
    contenders = [name for name in RIVALS if not (smoke and name == "compiled")]
    if device == "cuda":
        contenders += list(GRAPHED)
    cases = [
        (cell, turn, contender)
        for cell in workloads.cells(device, smoke)
        for turn in turns(metafunc.config)
        for contender in contenders
    ]
    metafunc.parametrize(("cell", "turn", "contender"), cases, ids=str)


@functools.lru_cache(maxsize=1)
def _problem(cell: Cell, device: str) -> tuple[dict[str, Tensor], tuple, tuple]:
    """The inputs, and the answers of plain torch in float32 and float64 on the first of them."""
    inputs = workloads.inputs(cell, device)
    some = {key: t[:_CHECKED_TASKS] if key in _PER_TASK else t for key, t in inputs.items()}
    if cell.job == "predict":
        some["query"] = some["query"][:, :_CHECKED_QUERIES]
    doubles = {key: tensor.double() for key, tensor in some.items()}
    return inputs, plain(cell.job, some)(), plain(cell.job, doubles)()


def checked(cell: Cell, contender: str, device: str) -> Run | None:
    """A contender's call. Ours must meet the accuracy rule, and a rival must solve the same job."""
    inputs, singles, doubles = _problem(cell, device)
    name = contender.removesuffix(" graph")
    if contender in GRAPHED:
        run = machine.as_graph(GRAPHED[contender](cell.job, inputs))
    else:
        run = RIVALS[contender](cell.job, inputs)
    if run is None or name == "GPyTorch":
        return run
    for answer, single, truth in zip(run(), singles, doubles, strict=True):
        answer = answer[: len(truth), : truth.shape[1]]
        if name.startswith("fastvrf"):
            assert error_ratio(answer, single, truth) <= 1
        else:
            assert rms(answer - truth) <= 1e-3 * rms(truth)
    return run


def test_job(
    measure: Measure, cell: Cell, contender: str, device: str, pytestconfig: pytest.Config
) -> None:
    def prepare() -> Run | None:
        if contender.startswith(_SLOW_TO_PREPARE) and time.time() > pytestconfig.option.deadline:
            pytest.skip("out of time")
        try:
            return checked(cell, contender, device)
        except ModuleNotFoundError as error:
            pytest.skip(f"{error.name} is not installed")

    measure(f"job {cell}", contender, prepare)

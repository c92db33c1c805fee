"""Exact grams and Gaussian processes, against plain torch and GPyTorch."""

import pytest

import fastvrf
from bench import exact
from bench.conftest import Measure, skip_if_late, turns
from bench.exact import Cell
from fastvrf._accuracy import error_ratio, rms
from fastvrf.diagnostics.jobs import Run

GPYTORCH = {"GPyTorch per class": "per_class", "GPyTorch batched": "batched"}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    cases = [
        pytest.param(f"exact {cell}", cell, turn, contender, id=f"{cell}-{turn}-{contender}")
        for cell in (exact.SMOKE if metafunc.config.getoption("smoke") else exact.CELLS)
        for turn in turns(metafunc.config)
        for contender in ["fastvrf", "plain", *(GPYTORCH if cell.job == "marginal" else ())]
    ]
    metafunc.parametrize(("case", "cell", "turn", "contender"), cases)


def checked(cell: Cell, contender: str, device: str) -> Run:
    """A contender's call. Ours must meet the accuracy rule, and a rival must solve the same job."""
    inputs = exact.inputs(cell, device)
    if contender in GPYTORCH:
        run = getattr(pytest.importorskip("bench.exact_gpytorch"), GPYTORCH[contender])(
            cell, inputs
        )
    else:
        run = (exact.ours if contender == "fastvrf" else exact.plain)(cell, inputs)
    doubles = {key: tensor.double() for key, tensor in inputs.items()}
    singles, truths = (exact.ours(cell, t, fastvrf.reference)() for t in (inputs, doubles))
    for answer, single, truth in zip(run(), singles, truths, strict=True):
        if contender == "fastvrf" and truth.numel() >= 16:  # the rule is not for single numbers
            assert error_ratio(answer, single, truth) <= 1
        else:
            assert rms(answer - truth) <= 1e-3 * rms(truth)
    return run


def test_covariance(
    measure: Measure, cell: Cell, contender: str, device: str, pytestconfig: pytest.Config
) -> None:
    def prepare() -> Run:
        if contender in GPYTORCH:
            skip_if_late(pytestconfig)
        return checked(cell, contender, device)

    measure(prepare)

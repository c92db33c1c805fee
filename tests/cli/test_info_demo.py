import platform
import re
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import fastvrf as package
from fastvrf.backends import BACKENDS
from fastvrf.diagnostics import operators, speed, timer
from fastvrf.diagnostics.installation import devices_of
from fastvrf.diagnostics.memory import peak_memory

SPEED_UP = re.compile(r" [\d.]+x +(?:[\d.]+|unknown) +(?:[\d.]+|unknown)\n")


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(operators, "SIZES", operators.SIZES._replace(n=9, m=7, d=8, D=32))
    monkeypatch.setattr(timer, "ROUNDS", 1)
    cases = {size._replace(tasks=3, n=9, m=7, D=32): jobs for size, jobs in speed.CASES.items()}
    monkeypatch.setattr(speed, "CASES", cases)


@pytest.fixture
def faults(monkeypatch, small):
    """A backend named "mock": the reference, with ``faults[operator]`` applied to its result."""
    faults = {}

    def mocked(operator):
        def call(*arguments, backend, precision="full", **named):
            result = getattr(package.reference, operator)(*arguments, **named)
            return faults[operator](result) if backend == "mock" and operator in faults else result

        return call

    for operator in operators.ARGUMENTS:
        monkeypatch.setattr(package, operator, mocked(operator))
    for name in list(BACKENDS):
        monkeypatch.setattr(BACKENDS[name], "unavailable", lambda device=None: "it is switched off")
    mock = SimpleNamespace(device_type="cpu", unavailable=lambda *_: None, describe=lambda: "mocks")
    monkeypatch.setitem(BACKENDS, "mock", mock)
    return faults


def test_no_command_prints_the_help(fastvrf):
    status, out, _ = fastvrf("")
    assert status == 0
    assert all(command in out for command in ("demo", "info", "train", "eval"))


def test_every_operator_has_a_trial():
    assert set(operators.ARGUMENTS) == set(package.reference.__all__)


def test_info_says_what_runs_and_why_the_rest_does_not(fastvrf, faults):
    status, out, _ = fastvrf("info")
    assert status == 0
    assert re.search(r"^mock +usable: mocks$", out, re.MULTILINE)
    assert re.search(r"^cpu +not usable: it is switched off$", out, re.MULTILINE)


def test_the_real_backends_pass_the_check(fastvrf):
    status, out, _ = fastvrf("info --check")
    usable = sum(len(devices_of(name)) for name in BACKENDS if not BACKENDS[name].unavailable())
    assert (status, out.count("  ok\n")) == (0, usable * len(operators.ARGUMENTS)), out


@pytest.mark.parametrize(
    ("operator", "fault"),
    [
        ("rff_gram", lambda gram: gram + 1e-4),
        ("rff_krr", lambda result: result + 1e-3 * (result - result.detach())),
        ("rff_fit", lambda weights: weights * torch.nan),
        ("krr_solve_ex", lambda result: result._replace(logdet=result.logdet + 1e-3)),
    ],
    ids=["value", "gradient", "nan", "logdet"],
)
def test_the_check_catches_a_small_fault(fastvrf, faults, operator, fault):
    faults[operator] = fault
    status, out, _ = fastvrf("info --check")
    assert (status, re.findall(r"(\w+) .* DISAGREES", out)) == (1, [operator])


@pytest.mark.parametrize(
    ("operator", "fault", "rows"),
    [
        ("rff_gram", lambda gram: gram + 1e-4, 5),
        ("rff_krr", lambda result: result * torch.nan, 3),
        ("rff_krr", lambda result: result + 1e-3 * (result - result.detach()), 5),
        ("krr_solve", lambda alpha: torch.cat([alpha[:-1], 2 * alpha[-1:]]), 6),
        ("krr_solve", lambda alpha: torch.linalg.cholesky(-torch.eye(1)), 6),
    ],
    ids=["value", "nan", "gradient", "last task", "exception"],
)
def test_the_demo_times_nothing_that_is_wrong(fastvrf, faults, operator, fault, rows):
    faults[operator] = fault
    status, out, err = fastvrf("demo --device cpu --backend mock")
    assert status == 1
    assert "failed with the mock backend" in err
    assert (len(SPEED_UP.findall(out)), out.count("FAILED")) == (rows, 7 - rows)


def test_the_demo_leads_with_speed_and_memory_and_then_learns(fastvrf, small):
    status, out, _ = fastvrf("demo --steps 100")
    assert status == 0
    assert out.startswith("fastvrf against plain PyTorch")
    assert len(SPEED_UP.findall(out.partition("MetaVRF")[0])) == 7
    assert "Error" not in out
    untrained, trained = map(float, re.findall(r"trained: +mean squared error ([\d.]+)", out))
    assert trained < untrained


def test_a_report_checks_only_the_device_that_it_is_given(fastvrf, faults, monkeypatch):
    both = [torch.device("cpu"), torch.device("mps")]
    monkeypatch.setattr("fastvrf.diagnostics.installation.devices_of", lambda name: both)
    status, out, _ = fastvrf("info --check --device cpu")
    assert (status, re.findall(r"backend on (\w+)", out)) == (0, ["cpu"])


def test_a_report_has_the_card_the_check_and_the_timings(fastvrf, faults, monkeypatch):
    card = SimpleNamespace(name="Tesla T4", major=7, minor=5, total_memory=15 << 30)
    answers = {"is_available": True, "device_count": 1, "get_device_properties": card}
    cuda = SimpleNamespace(**{name: Mock(return_value=value) for name, value in answers.items()})
    monkeypatch.setattr("fastvrf.cli.info.torch", Mock(wraps=torch, cuda=cuda, __version__="2"))
    faults["rff_fit"] = lambda weights: weights * torch.nan
    status, out, _ = fastvrf("info --check --benchmark --device cpu")
    assert status == 1
    assert "cuda:0 is Tesla T4, with compute capability 7.5 and 15 GiB" in out
    assert len(SPEED_UP.findall(out.partition("DISAGREES")[2])) == 7


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="resident memory is read on Linux")
def test_peak_memory_is_what_a_call_held_and_freed():
    assert 63 << 20 < peak_memory(lambda: torch.ones(16 << 20).sum(), "cpu") < 80 << 20

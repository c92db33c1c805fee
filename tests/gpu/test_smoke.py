"""A smoke case passes on the simulated kernels, and fails on each kind of fault."""

import itertools
import warnings

import pytest
import torch

pytest.importorskip("triton")

from fastvrf._triton.launch import TritonLaunch
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import CudaBackend
from tests.cuda_solver.host import HostSolver
from tests.gpu import smoke
from tests.gpu.smoke_cases import CASES, OperatorCase
from tests.ops.problems import Sizes

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these simulate the card")

TINY = OperatorCase("rff_features", Sizes((1,), n=8, d=20, D=16), bases="dense")


@pytest.fixture(autouse=True)
def _tiny_cases(monkeypatch):
    monkeypatch.setitem(CASES, "tiny", TINY)
    monkeypatch.setitem(CASES, "tiny-fast", TINY._replace(precision="fast"))


def change_results(monkeypatch, change):
    """``change(number, result)`` replaces each result of the call with that number, from 1."""
    numbers, call = itertools.count(1), smoke.call_operator

    def changed(*arguments):
        number = next(numbers)
        return {name: change(number, result) for name, result in call(*arguments).items()}

    monkeypatch.setattr(smoke, "call_operator", changed)


@pytest.mark.parametrize(
    ("case", "kernel"), [("tiny", "features_kernel"), ("solve-warp-float32", "solve_resident")]
)
def test_a_sound_case_passes_and_names_its_kernels(case, kernel, capsys):
    smoke.main([case, "--runs=3"])
    out = capsys.readouterr().out
    assert f"launching {kernel}" in out
    assert out.endswith("runs with the same bits: 3\n")


def test_each_precision_has_its_own_bound(monkeypatch):
    change_results(monkeypatch, lambda number, result: result * (1 + 3e-5))
    smoke.main(["tiny-fast", "--runs=1"])
    with pytest.raises(AssertionError, match="wrong: the errors"):
        smoke.main(["tiny", "--runs=1"])


def test_one_other_bit_in_the_twentieth_run_fails(monkeypatch):
    change_results(monkeypatch, lambda n, result: result.nextafter(result + (n == 20)))
    with pytest.raises(AssertionError, match="run 20 gives other bits"):
        smoke.main(["tiny"])


def test_a_kernel_that_writes_nothing_fails(monkeypatch):
    """No fallback answers in its place, and no earlier result lies in its memory."""
    monkeypatch.setattr(TritonLaunch, "run", lambda launch: None)
    monkeypatch.setattr(smoke, "DRAWS", 1)
    with pytest.raises(AssertionError, match="output 0 inf"):
        smoke.main(["tiny"])


def test_a_kernel_that_cannot_be_launched_fails(monkeypatch):
    def crash(launch):
        raise RuntimeError("an illegal memory access")

    monkeypatch.setattr(TritonLaunch, "run", crash)
    with pytest.raises(RuntimeError, match=r"features_kernel.*an illegal memory access"):
        smoke.main(["tiny"])


def test_an_answer_from_torch_fails(monkeypatch):
    monkeypatch.setattr(CudaBackend, "features", BACKENDS["torch"].features)
    with pytest.raises(AssertionError, match="none of fastvrf's kernels ran"):
        smoke.main(["tiny"])


def test_a_warning_of_a_slower_route_fails(monkeypatch):
    change_results(monkeypatch, lambda *_: warnings.warn("fastvrf is slower", RuntimeWarning, 1))
    with pytest.raises(RuntimeWarning):
        smoke.main(["tiny"])


def test_a_solver_that_was_not_built_fails(monkeypatch):
    monkeypatch.setattr(HostSolver, "_library", lambda solver: "fastvrf._cuda was not built")
    with pytest.raises(AssertionError, match="was not built"):
        smoke.main(["solve-huge-float32"])

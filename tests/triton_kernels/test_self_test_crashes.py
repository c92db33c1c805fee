"""A kernel that crashes in its first trial is avoided later; an interrupted trial is repeated."""

import os
import shutil
import time

import pytest
import torch

from fastvrf.backends.cuda.self_test import check, crashes
from fastvrf.backends.cuda.solver import SolverLaunch
from tests.ops.problems import call, problem
from tests.triton_kernels.self_testing import CPU, SIZES, assert_right, plant, warns

TENSORS = problem("krr_solve", SIZES)


def fault(*_):
    raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered\nAdvice.")


@pytest.fixture
def die(start, monkeypatch, tmp_path):
    """Leaves the cache as a process would that was killed after a launch of its trial."""

    def die():
        folder, left = start().self_test_results(CPU).path.parent, tmp_path / "left"
        with monkeypatch.context() as patch:
            patch.setattr(check, "_judge", lambda *_: [shutil.copytree(folder, left), fault()])
            with pytest.raises(torch.AcceleratorError):
                call("krr_solve", TENSORS)
        shutil.rmtree(folder)
        return left.rename(folder)

    return die


def test_a_kernel_that_kills_the_context_is_not_tried_again(start, checks, monkeypatch):
    def kill_the_context(launch):
        backend.synchronize = fault
        fault()

    backend = start()
    with monkeypatch.context() as patch:
        plant(patch, kill_the_context, SolverLaunch)
        with pytest.raises(RuntimeError, match=r"solve_resident left the card unusable.*illegal"):
            call("krr_solve", TENSORS, backend="cuda")
    start()
    with warns(1, "illegal memory access"):
        assert_right("krr_solve", TENSORS, wrt=[])
    assert len(checks) == 1


def test_a_context_that_was_dead_already_condemns_nothing(start):
    start().synchronize = fault
    with pytest.raises(torch.AcceleratorError):
        call("krr_solve", TENSORS)
    start()
    call("krr_solve", TENSORS, backend="cuda")


def test_one_death_is_forgiven(start, die):
    folder = die()
    assert list(folder.rglob("*.crashes"))
    start()
    call("krr_solve", TENSORS, backend="cuda")
    assert not list(folder.rglob("*.crashes"))


def test_after_two_deaths_the_kernel_rests_for_a_day(start, die, checks):
    die()
    (marks,) = die().rglob("*.crashes")
    for _ in range(2):
        start()
        with warns(1, f"died meanwhile; to check again before a day has passed, delete {marks}"):
            assert_right("krr_solve", TENSORS, wrt=[])
    assert not checks
    yesterday = time.time() - 25 * 3600
    os.utime(marks, (yesterday, yesterday))
    start()
    call("krr_solve", TENSORS, backend="cuda")


@pytest.mark.parametrize("error", [KeyboardInterrupt, torch.OutOfMemoryError, MemoryError])
def test_an_interrupted_trial_is_no_death(start, monkeypatch, error):
    def interrupt(launch):
        raise error

    with monkeypatch.context() as patch:
        plant(patch, interrupt, SolverLaunch)
        for _ in range(crashes.MOST_DEATHS + 1):
            start()
            with pytest.raises(error):
                call("krr_solve", TENSORS, backend="cuda")
    start()
    call("krr_solve", TENSORS, backend="cuda")


def test_trials_under_way_in_other_processes_are_no_deaths(tmp_path, monkeypatch):
    monkeypatch.setattr(crashes, "LOCK_SECONDS", 0)
    with crashes.counting_crashes(tmp_path, ["a"]), crashes.counting_crashes(tmp_path, ["a"]):
        with crashes.counting_crashes(tmp_path, ["a"]):
            pass
        assert [marks.stat().st_size for marks in tmp_path.glob("*.crashes")] == [1]
    assert not list(tmp_path.glob("*.crashes"))


def test_a_cache_that_cannot_be_written_stops_no_trial(start):
    known = start().self_test_results(CPU)
    known.path.parent.touch()
    call("krr_solve", TENSORS, backend="cuda")
    assert known.right

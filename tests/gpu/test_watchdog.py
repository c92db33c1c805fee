"""A test that hangs, crashes or kills its CUDA context fails alone, and the others still run."""

import signal
import sys

import pytest

from tests.gpu import planted
from tests.gpu.journal import RESULTS
from tests.gpu.runner import Job
from tests.gpu.watchdog import watched_pytest

# All of torch that the plugin uses. As on a card, an error sticks to its process.
TORCH = """
import ctypes

class cuda:
    state = "sound"

    def is_initialized():
        return True

    def synchronize():
        if cuda.state == "dead":
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if cuda.state == "busy":
            ctypes.PyDLL(None).sleep(100)  # holds the GIL
"""
BODIES = {
    "sound": "cuda.synchronize()",
    "skipped": "pytest.skip()",
    "wrong": "assert 1 == 2",
    "poisons": "cuda.state = 'dead'; cuda.synchronize()",
    "poisons_quietly": "cuda.state = 'dead'",
    "crashes": "ctypes.string_at(0)",
    "hangs": "cuda.state = 'busy'; cuda.synchronize()",
    "fails_and_leaves_a_kernel_running": "cuda.state = 'busy'; assert 3 == 4",
}


def start(folder, kinds, seconds, workers=1):
    """Test number i does what ``kinds[i]`` says."""
    (folder / "torch.py").write_text(TORCH)
    tests = [f"def test_{i}(): {BODIES[kind]}" for i, kind in enumerate(kinds)]
    (folder / "test_it.py").write_text(
        "\n".join(["import ctypes, pytest", "from torch import cuda", *tests])
    )
    command = [sys.executable, *watched_pytest("trial", folder / RESULTS, folder, seconds)]
    command += ["-p", "xdist.plugin", f"-n{workers}", f"--rootdir={folder}", f"{folder}/test_it.py"]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    environment["PYTHONPATH"] = str(folder)
    return planted.start([Job("trial", "pytest", command, environment=environment)], folder)


def results(folder):
    return [result for name, result in planted.results(folder).items() if name != "pytest"]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_worker_that_is_lost_is_replaced(tmp_path, workers):
    kinds = ["poisons", "sound", "poisons_quietly", "sound", "crashes", "wrong", "skipped", "sound"]
    assert start(tmp_path, kinds, 60, workers).wait() == 1
    found = results(tmp_path)
    expected = [{"sound": "passed", "skipped": "skipped"}.get(kind, "failed") for kind in kinds]
    assert [result.outcome for result in found] == expected
    notes = {kind: result.note for kind, result in zip(kinds, found, strict=True)}
    assert notes["poisons"].startswith("RuntimeError: CUDA error: an illegal memory access")
    assert notes["poisons_quietly"].startswith("The CUDA context died: CUDA error")
    assert "Segmentation fault" in notes["crashes"]
    assert notes["wrong"] == "assert 1 == 2"


def test_a_test_that_hangs_is_ended_and_shows_where(tmp_path):
    kinds = ["hangs", "fails_and_leaves_a_kernel_running", "sound"]
    assert start(tmp_path, kinds, 2).wait(90) == 1
    hung, failed, sound = results(tmp_path)
    assert (hung.outcome, failed.outcome, sound.outcome) == ("failed", "failed", "passed")
    assert hung.note.startswith("Timeout")
    assert "in synchronize" in hung.detail
    assert failed.note == "assert 3 == 4"


def test_a_failure_is_printed_at_once_and_outlives_a_kill(tmp_path):
    check = start(tmp_path, ["wrong", "hangs", "sound"], 100)
    try:
        planted.wait_for_text(tmp_path / "printed", "test_it.py::test_0  assert 1 == 2")
        planted.wait_for_text(tmp_path / "summary.json", "UNFINISHED trial: test_it.py::test_1")
    finally:
        check.send_signal(signal.SIGKILL)
    check.wait()
    assert [result.outcome for result in results(tmp_path)] == ["failed", "unfinished", "not run"]


def test_a_file_that_cannot_be_imported_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.setitem(BODIES, "unreadable", "pass\nimport absent_package")
    assert start(tmp_path, ["unreadable"], 60).wait() == 1
    (result,) = results(tmp_path)
    assert (result.name, result.outcome) == ("test_it.py", "failed")
    assert "absent_package" in result.detail

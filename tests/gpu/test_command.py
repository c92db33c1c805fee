"""``python -m tests.gpu``, rehearsed so that on a GPU it cannot fail for a trivial reason."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from bench import workloads
from tests.gpu import __main__ as check
from tests.gpu import planted
from tests.gpu.runner import ROOT, Job
from tests.gpu.smoke_cases import CASES
from tests.gpu.stages import CELLS, STAGES, Setting, all_jobs, choose_jobs

H100 = Setting(Path("out"), Path("scratch"), "9.0")
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def run(*command: str | Path) -> subprocess.CompletedProcess:
    return subprocess.run(command, cwd=ROOT, env=NO_GPU, capture_output=True, text=True)


def rehearse(out: Path, *arguments: str) -> str:
    """The log of a rehearsal that must pass."""
    options = "--rehearse", "--patience=20", "--out", out
    finished = run(sys.executable, "-m", "tests.gpu", *options, *arguments)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert set(planted.outcomes(out).values()) == {"passed"}
    return (out / "check.log").read_text()


def job(name: str, setting: Setting = H100) -> Job:
    return next(job for job in all_jobs(setting) if str(job) == name)


def test_rehearsal_of_a_smoke_case(tmp_path: Path) -> None:
    log = rehearse(tmp_path, "portable", "-k", "gram-small-fast")
    assert "launching gram_kernel" in log
    assert planted.summary(tmp_path)["stages"] == {"portable": {"passed": 1}}


def test_rehearsal_of_the_tests(tmp_path: Path) -> None:
    log = rehearse(tmp_path, "device", "operators", "-k", "tests")
    assert "[device/tests] tests/" in log
    assert "[operators/tests] tests/ops/" in log
    assert "test_a_long_stored_product_keeps_its_accuracy" in log  # which is marked `full`


@pytest.mark.full
@pytest.mark.parametrize(
    ("arguments", "logged"),
    [
        ("build", "csrc.build"),
        ("smoke -k info", "usable"),
        ("operators -k random", "test_random_cases[cuda]"),
        ("memcheck racecheck -k warp-float32", "launching solve_resident"),
        ("training", "agree: cuda"),
        ("bench", "fastvrf"),
    ],
)
def test_rehearsal_of_the_other_stages(arguments, logged, tmp_path, monkeypatch) -> None:
    monkeypatch.setitem(NO_GPU, "CXXFLAGS", "-O0")  # these modules are never run
    monkeypatch.delitem(NO_GPU, "FASTVRF_DATA", raising=False)
    assert logged in rehearse(tmp_path, *arguments.split())
    assert planted.summary(tmp_path)["data"] == "synthetic"
    if arguments == "bench":
        assert json.loads((tmp_path / "bench.json").read_text())["passed"]


def test_on_a_card_a_build_that_fails_stops_everything(tmp_path, monkeypatch, capsys) -> None:
    card = SimpleNamespace(major=9, minor=0, total_memory=80 * 2**30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Imaginary")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("tests.gpu.stages.PYTHON", "false")
    monkeypatch.setattr(sys, "argv", ["check", "--out", str(tmp_path)])
    assert check.main() == 1
    stages = planted.summary(tmp_path)["stages"]
    assert list(stages) == STAGES
    assert stages.pop("build") == {"failed": 1}
    assert {outcome for counts in stages.values() for outcome in counts} == {"not run"}
    assert "FAILED build: modules" in capsys.readouterr().out


def test_a_job_brings_those_that_it_needs() -> None:
    names = [job.name for job in choose_jobs(H100, ["training"], "agreement")]
    assert names == ["modules", "data", "omniglot", "agreement"]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizers_run_the_smoke_list(tool: str) -> None:
    smoke = {job.name for job in choose_jobs(H100, ["smoke", "portable"])}
    assert smoke == {"modules", "info", *CASES}
    sanitized = {job.name for job in choose_jobs(H100, [tool])}
    assert smoke - sanitized == {"info", "solve-huge-float32", "solve-huge-float64"}
    assert f"--tool {tool}" in " ".join(job(f"{tool}/gram-small").command)
    assert "--error-exitcode 1" in " ".join(job(f"{tool}/solve-warp-float32").command)


def test_other_cards_do_not_run_the_portable_tiles_twice() -> None:
    assert choose_jobs(H100._replace(architecture="8.6"), ["portable"]) == []


def test_the_options_that_a_rehearsal_leaves_out_lack_only_a_gpu(tmp_path: Path) -> None:
    finished = run(*job("training/sine-graph", H100._replace(scratch=tmp_path)).command)
    assert "--device is 'cuda'; this machine has cpu" in finished.stderr


def test_the_benchmarks_take_small_and_large_cells_of_each_job() -> None:
    cells = [cell for cell in workloads.cells("cuda", False) if any(c in f"{cell}-" for c in CELLS)]
    sizes = ["sine", "20-way", "20-way-x256"]
    assert list(map(str, cells)) == [
        *(f"{job}-{size}" for job in ("gram", "predict", "train") for size in sizes),
        *("solve-1024x25x5", "solve-128x100x20"),
    ]


@pytest.mark.parametrize(("gibibytes", "workers"), [(8, 1), (23.6, 1), (79.2, 3), (139, 3)])
def test_the_workers_fit_the_card(gibibytes: float, workers: int) -> None:
    assert f"-n{workers}" in job("device/tests", H100._replace(gibibytes=gibibytes)).command


def test_the_sanitizer_is_found_off_the_path(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "bin").mkdir()
    (program := tmp_path / "bin/compute-sanitizer").touch(0o755)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert job("memcheck/gram-small").command[0] == str(program)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "torch finds no GPU"),
        (["smok"], "there is no stage 'smok'"),
        (["--rehearse", "-k", "absent"], "no job with 'absent'"),
    ],
)
def test_it_says_why_it_cannot_start(arguments, error, monkeypatch, capsys) -> None:
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["check", *arguments])
    with pytest.raises(SystemExit):
        check.main()
    assert error in capsys.readouterr().err

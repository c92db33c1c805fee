"""The solver under ThreadSanitizer, and under ASan with UBSan; and proof that they bite."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cuda_solver import build

pytestmark = pytest.mark.full
RUNTIMES = {"thread": "libtsan.so", "address": "libasan.so"}


def run(
    variant: str, jobs: list[tuple[str, dict]], sources: Path = build.SOURCES, planted: bool = False
) -> list[tuple[int, str]]:
    """Each job's exit status and standard error."""
    preload = subprocess.check_output(["g++", f"-print-file-name={RUNTIMES[variant]}"], text=True)
    options = f"halt_on_error=1 symbolize={int(not planted)}"
    environment = os.environ | {
        "LD_PRELOAD": preload.strip(),
        "TSAN_OPTIONS": options,
        "ASAN_OPTIONS": f"{options} detect_leaks=0 detect_stack_use_after_return=0",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # Sanitizers before GCC 14 cannot place their shadow memory under the widest randomization.
    fixed = ["setarch", "-R"] if _succeeds("setarch -R true") else []
    program = [*fixed, sys.executable, "-m", "tests.cuda_solver.sanitized"]
    result = subprocess.run(
        [*program, build.library(variant, sources), json.dumps(jobs)],
        env=environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def _succeeds(command: str) -> bool:
    return subprocess.run(command, shell=True, capture_output=True).returncode == 0


@pytest.mark.parametrize("architecture", [90, 86])
@pytest.mark.parametrize("variant", RUNTIMES)
def test_the_workout_is_clean(variant: str, architecture: int) -> None:
    [(status, report)] = run(variant, [("workout", {"architecture": architecture})])
    assert status == 0, report


@pytest.mark.parametrize("blocked", [False, True])
def test_every_barrier_is_missed_when_it_is_left_out(blocked: bool) -> None:
    barriers = [
        {"skipped_file": f"/{path.name}", "skipped_line": number}
        for path in sorted(build.SOURCES.glob("*.cu*"))
        if path.name.startswith("blocked") == blocked
        for number, line in enumerate(path.read_text().splitlines(), start=1)
        if "__syncthreads()" in line or "__syncwarp()" in line
    ]
    assert barriers
    results = run("thread", [("workout", barrier) for barrier in barriers], planted=True)
    reports = zip(barriers, results, strict=True)
    assert [barrier for barrier, (_, report) in reports if "data race" not in report] == []


def test_planted_overruns_are_caught() -> None:
    short = [("short_buffer", {"n": n, "name": name}) for n in (5, 260) for name in ("gram", "y")]
    *buffers, (_, shared) = run(
        "address", [*short, ("workout", {"missing_shared": 32})], planted=True
    )
    assert all("heap-buffer-overflow" in report for _, report in buffers), buffers
    assert "use-after-poison" in shared


@pytest.mark.parametrize(
    ("file", "right", "wrong", "finding"),
    [
        ("resident.cuh", "sides.columns - c)", "sides.columns - c + 1)", "heap-buffer-overflow"),
        ("matrix.cuh", "count >= kWarp ?", "count > kWarp ?", "shift exponent 32"),
    ],
    ids=["mask off by one", "shift too wide"],
)
def test_a_fault_planted_in_the_source_is_caught(
    tmp_path: Path, file: str, right: str, wrong: str, finding: str
) -> None:
    sources = shutil.copytree(build.SOURCES, tmp_path / "cuda")
    text = (sources / file).read_text()
    assert text.count(right) == 1
    (sources / file).write_text(text.replace(right, wrong))
    [(_, report)] = run("address", [("workout", {})], sources, planted=True)
    assert finding in report

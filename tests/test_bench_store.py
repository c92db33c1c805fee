"""A benchmark that is cut short keeps what it has measured."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench import report

ROOT = Path(__file__).parents[1]
# The process ends, with no chance to tidy up, as the second cell starts.
SCRIPT = """
import os, runpy
from bench.parts.jobs import contenders
inputs = contenders.job_inputs
contenders.job_inputs = lambda cell, on: inputs(cell, on) if cell.job == "gram" else os._exit(9)
runpy.run_module("bench", run_name="__main__")
"""


def test_a_run_that_is_killed(tmp_path):
    pytest.importorskip("pytest_benchmark")
    options = ["--smoke", "--parts", "jobs", "-k", "0-fastvrf or 0-plain", "--out"]
    run = subprocess.run([sys.executable, "-c", SCRIPT, *options, tmp_path / "part.json"], cwd=ROOT)
    assert run.returncode == 9
    results = json.loads((tmp_path / "part.json").read_text())
    assert {row["case"] for row in results["rows"]} == {"job gram-sine"}
    assert "cut short" in report.tables(results)
    assert "| Gram matrix | sine regression |" in report.tables(results)

"""The docs show the stored results, and the report hides neither a loss nor a gap."""

import json
import re
import sys
from pathlib import Path

import pytest

from bench import exact, report, workloads
from bench.parts import covariances
from bench.parts.jobs.contenders import CONTENDERS

ROOT = Path(__file__).parents[1]


@pytest.fixture
def results():
    return json.loads((ROOT / "bench/results/cpu.json").read_text())


def rows(tables, start):
    return "".join(row for row in tables.splitlines() if row.startswith(f"| {start}"))


def test_the_docs_are_what_the_command_writes(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    stale = re.sub(r"\| (Gram matrix|spectral mixture) \|(?=.*\d×)", "| stale |", page)
    assert stale != page
    (tmp_path / "benchmarks.md").write_text(stale, encoding="utf-8")
    monkeypatch.setattr(sys, "argv", ["report", "--docs", str(tmp_path)])
    report.main()
    assert (tmp_path / "benchmarks.md").read_text(encoding="utf-8") == page
    assert (tmp_path / "speed-cpu.png").stat().st_size > 0


def test_a_loss_is_marked(results):
    for row in results["rows"]:
        row["seconds"] *= 1000 if row["contender"] == "fastvrf" else 1
    assert rows(report.targets(results), "solve,").count("misses") == 3
    assert rows(report.tables(results), "ridge solve").count("×**") == 4


def test_a_loss_of_an_exact_covariance_is_marked():
    results = json.loads((ROOT / "bench/results/cpu-covariances.json").read_text())
    for row in results["rows"]:
        if row["contender"] == "fastvrf":
            row |= {"seconds": 1000, "memory": 1 << 40}
    assert "(target" not in report.targets(results)
    assert report.targets(results).count("misses") == len(covariances.TARGETS)
    assert report.tables(results).count("×**") == len(exact.CELLS)


@pytest.mark.parametrize(
    ("printer", "start"), [(report.tables, "ridge solve"), (report.targets, "solve,")]
)
def test_no_speed_up_is_claimed_with_a_rival_missing(results, printer, start):
    assert "incomplete" not in rows(printer(results), start)
    results["rows"] = [row for row in results["rows"] if row["contender"] != "compiled"]
    assert rows(printer(results), start).count("incomplete") == 3


@pytest.fixture
def on_a_gpu(results):
    """Made-up times for every contender in every cell. A graph halves a rival's, and not ours."""
    seconds = {"fastvrf": 4, "fastvrf fast": 1, "compiled TF32": 5, "compiled bfloat16": 2.2}
    rows = []
    for cell in workloads.cells("cuda", smoke=False):
        for name, contender in CONTENDERS.items():
            if not contender.declines(cell, "cuda"):
                time = seconds.get(name.removesuffix(" graph"), 24)
                time /= 2 if contender.graph and not contender.is_ours else 1
                row = {"case": f"job {cell}", "contender": name, "seconds": time, "error": 1e-3}
                rows.append(row | {"device_seconds": time, "device_waited": False})
    return results | {"device": "cuda", "rows": rows}


def test_like_is_compared_with_like(on_a_gpu):
    printed = report.targets(on_a_gpu)
    assert "incomplete" not in printed + report.tables(on_a_gpu)
    assert "| predict, over plain | 6.00× (target 5) |" in printed
    assert "| predict, over the best rival | 3.00× (target 2) |" in printed
    assert "| fast predict, over compiled TF32 | 2.50× (target 2) |" in printed
    assert "| fast predict, over compiled bfloat16 | 1.10× (**misses** 1.2) |" in printed
    assert "| 1000 (1e-03) | 5000 (1e-03) | 2200 (1e-03) |" in report.tables(on_a_gpu)


@pytest.mark.parametrize(
    ("missing", "figure"),
    [
        ("compiled graph", "gram, over the best rival"),
        ("fastvrf graph", "gram, over the best rival"),
        ("compiled TF32 graph", "fast gram, over compiled TF32"),
    ],
)
def test_no_target_is_met_with_a_graph_missing(on_a_gpu, missing, figure):
    gap = "job gram-sine", missing
    on_a_gpu["rows"] = [row for row in on_a_gpu["rows"] if (row["case"], row["contender"]) != gap]
    assert "incomplete" in rows(report.targets(on_a_gpu), figure)

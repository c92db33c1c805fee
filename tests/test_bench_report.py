"""The docs show the stored results, and the report hides neither a loss nor a gap."""

import itertools
import json
import re
import sys
from pathlib import Path

import pytest

from bench import exact, report, workloads
from bench.harness.result_files import EMULATED
from bench.parts import PARTS, covariances
from bench.parts.jobs.contenders import CONTENDERS

ROOT = Path(__file__).parents[1]


def made_up(device, seconds):
    """Times for every contender in every cell. A graph halves a rival's, and not ours."""
    rows = []
    for cell in workloads.cells(device, smoke=False):
        for name, contender in CONTENDERS.items():
            if not contender.declines(cell, device):
                time = seconds.get(name.removesuffix(" graph"), 24)
                time /= 2 if contender.graph and not contender.is_ours else 1
                row = {"case": f"job {cell}", "contender": name, "seconds": time, "error": 1e-3}
                rows.append(row | {"device_seconds": time, "device_waited": False, "blas": "Zen"})
    stored = json.loads((ROOT / "bench/results/cpu.json").read_text())
    return stored | {"device": device, "rows": rows, "left_out": []}


@pytest.fixture
def results():
    return made_up("cpu", {"fastvrf": 4, "fastvrf fast": 2, "NumPy": 6.08, "compiled bfloat16": 3})


def row_of(results, case, contender):
    (row,) = (r for r in results["rows"] if (r["case"], r["contender"]) == (case, contender))
    return row


def rows(tables, start):
    return "".join(row for row in tables.splitlines() if row.startswith(f"| {start}"))


def test_the_docs_are_what_the_command_writes(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    marks = "|".join(["highlights", *(path.stem for path in report.STORED.glob("*.json"))])
    generated = re.compile(f"(<!-- ({marks}) -->\n).*(<!-- /\\2 -->)", re.DOTALL)
    docs = tmp_path / "docs"
    (docs / "figures").mkdir(parents=True)
    pages, found = {}, set()
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = path.read_text(encoding="utf-8")
        copy = tmp_path / path.relative_to(ROOT)
        copy.write_text(generated.sub(r"\1stale\n\3", text), encoding="utf-8")
        pages[copy] = text
        found |= {(path.name, match[2]) for match in generated.finditer(text)}
    assert found >= {*itertools.product(["README.md", "benchmarks.md"], ["highlights", "cpu"])}

    readme = tmp_path / "README.md"
    monkeypatch.setattr(sys, "argv", ["report", "--docs", str(docs), "--readme", str(readme)])
    report.main()
    for copy, text in pages.items():
        assert copy.read_text(encoding="utf-8") == text, f"{copy.name}: run python -m bench.report"
    assert (docs / "speed-cpu.png").stat().st_size > 0


def test_the_headline_and_the_chart_are_against_the_fastest_baseline(results, tmp_path):
    pytest.importorskip("matplotlib")
    readme = tmp_path / "README.md"
    readme.write_text("before\n<!-- cpu -->\nstale\n<!-- /cpu -->\nafter\n")
    report.write_headline(results, readme)
    lines = readme.read_text(encoding="utf-8").splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("before", "after", 10)
    assert "| fit and predict | 6.00× | 1.52× | 1.50× |" in lines
    assert "| ridge solve | 6.00× | 1.52× |  |" in lines
    assert "NumPy ran on Zen." in report.tables(results)
    PARTS["jobs"].draw(results, tmp_path)
    assert (tmp_path / "speed-cpu.png").stat().st_size > 0


def test_the_targets_of_a_cpu(results):
    row_of(results, "job gram-5-way", "fastvrf fast")["seconds"] = 100  # not a large cell
    row_of(results, "job train-20-way", "fastvrf fast")["seconds"] = 16
    row_of(results, "job predict-1000-way", "NumPy")["seconds"] = 2  # outside the means
    printed = report.targets(results)
    assert "| gram, over the best rival | 1.52× (target 1.5) |" in printed
    assert "| predict, over the best rival | 1.52× (**misses** 1.55) |" in printed
    assert "| predict, worst case | 0.50× (**misses** 1) |" in printed
    assert "| fast gram, over full, in the three large cells | 2.00× (target 1.6) |" in printed
    assert "| fast train, over full, in the three large cells | 1.00× (**misses** 1.5) |" in printed
    assert "| fast predict, over the best rival of any precision | 1.50× (target 1.25) |" in printed


@pytest.mark.parametrize(("reason", "complete"), [(EMULATED, True), ("it failed", False)])
def test_only_an_emulated_rival_may_be_missing(results, reason, complete):
    gap = {"case": "job gram-large-D", "contender": "compiled bfloat16"}
    results["rows"].remove(row_of(results, **gap))
    results["left_out"] = [gap | {"reason": reason}]
    row = rows(report.targets(results), "fast gram, over the best rival")
    assert ("incomplete" not in row) == complete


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
def on_a_gpu():
    seconds = {"fastvrf": 4, "fastvrf fast": 1, "compiled TF32": 5, "compiled bfloat16": 2.2}
    return made_up("cuda", seconds)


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

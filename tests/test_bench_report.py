"""The docs show the stored results, and the report hides neither a loss nor a gap."""

import json
import re
import sys
from pathlib import Path

import pytest

from bench import exact, report, targets

ROOT = Path(__file__).parents[1]


@pytest.fixture
def results():
    return json.loads((ROOT / "bench/results/cpu.json").read_text())


def rows(tables, start):
    return "".join(row for row in tables.splitlines() if row.startswith(f"| {start}"))


def test_the_docs_are_what_the_command_writes(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    stale = re.sub(r"\| (Gram matrix|gram-mixture-105x40) \|(?=.*\d×)", "| stale |", page)
    assert stale != page
    (tmp_path / "benchmarks.md").write_text(stale, encoding="utf-8")
    monkeypatch.setattr(sys, "argv", ["report", "--docs", str(tmp_path)])
    report.main()
    assert (tmp_path / "benchmarks.md").read_text(encoding="utf-8") == page
    assert (tmp_path / "speed-cpu.png").stat().st_size > 0


def test_a_loss_is_marked(results):
    for row in results["rows"]:
        row["seconds"] *= 1000 if row["contender"] == "fastvrf" else 1
    assert rows(targets.tables(results), "solve,").count("misses") == 3
    assert rows(report.tables(results), "ridge solve").count("×**") == 4


def test_a_loss_of_an_exact_covariance_is_marked():
    results = json.loads((ROOT / "bench/results/cpu-covariances.json").read_text())
    for row in results["rows"]:
        if row["contender"] == "fastvrf":
            row |= {"seconds": 1000, "memory": 1 << 40}
    assert "(target" not in targets.tables(results)
    assert targets.tables(results).count("misses") == len(targets.EXACT)
    assert report.tables(results).count("×**") == len(exact.CELLS)


@pytest.mark.parametrize(("printer", "start"), [(report, "ridge solve"), (targets, "solve,")])
def test_no_speed_up_is_claimed_with_a_rival_missing(results, printer, start):
    assert "incomplete" not in rows(printer.tables(results), start)
    results["rows"] = [row for row in results["rows"] if row["contender"] != "compiled"]
    assert rows(printer.tables(results), start).count("incomplete") == 3

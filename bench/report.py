"""Turns stored results into the tables of ``docs/benchmarks.md`` and the README's chart."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from bench import job_tables
from bench.comparisons import (
    Comparison,
    by_case,
    comparisons,
    mebibytes,
    milliseconds,
    table,
    times_as_fast,
)
from bench.result_files import Results

ROOT = Path(__file__).parents[1]


def tables(results: Results) -> str:
    compared, device = list(comparisons(results)), results["device"]
    parts = [
        _introduction(results, compared),
        job_tables.means(compared, device),
        job_tables.times(compared, results),
        job_tables.fast_means(compared, device),
        job_tables.fast_times(compared, device),
        _device_times(results),
        job_tables.memory(compared, device),
        _growth(results),
        _exact_times(results),
        _left_out(results),
    ]
    return "\n\n".join(filter(None, parts))


def _introduction(results: Results, compared: list[Comparison]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    peak = f", with a measured peak of {results['peak_rate'] / 1e9:.0f} GFLOP/s" * bool(compared)
    sentences = [f"{_hardware(results)}{peak}. {versions}; commit {results['commit']}."]
    if "code" in results:
        sentences.append(f"Sources {results['code']}; backend: {results['backend']}.")
    if len(runs := results.get("runs", [])) > 1:
        hosts = " and ".join(dict.fromkeys(run["host"] for run in runs))
        sentences.append(f"Joined from {len(runs)} runs on {hosts}; each case comes from one.")
    if results.get("smoke"):
        sentences.append("**This is a test of the harness, and its times mean nothing.**")
    if not results["passed"]:
        sentences.append("**Some benchmarks failed or were cut short, and are missing below.**")
    return " ".join(sentences)


def _device_times(results: Results) -> str:
    def figures(row: dict[str, Any] | None) -> str:
        if not row:
            return ""
        bound = "≤ " if row["device_waited"] else ""
        return f"{bound}{milliseconds(row, 'device_seconds')} of {milliseconds(row)}"

    if results["device"] != "cuda":
        return ""
    parts = []
    for prefix, subject in (("job ", "Random features"), ("exact ", "Exact kernel functions")):
        cases = by_case(results, prefix)
        names = list(dict.fromkeys(name for found in cases.values() for name in found))
        rows = [[case, *map(figures, map(found.get, names))] for case, found in cases.items()]
        title = f"{subject}: the GPU's milliseconds, of those on the wall clock"
        parts.append(table(title, ["case", *names], rows))
    return "\n\n".join(filter(None, parts))


def _left_out(results: Results) -> str:
    groups: dict[str, dict[str, list[str]]] = {}
    for entry in results.get("left_out", []):
        cases = groups.setdefault(entry["reason"], {})
        cases.setdefault(entry["case"], []).append(entry["contender"])
    rows = []
    for reason, cases in groups.items():
        contenders = dict.fromkeys(name for names in cases.values() for name in names)
        where = ", ".join(cases) if len(cases) <= 3 else f"{len(cases)} cases"
        rows.append([", ".join(contenders), where, reason.replace("|", "/")])
    return table("Left out", ["contender", "case", "reason"], rows)


def _growth(results: Results) -> str:
    cases = by_case(results, "")
    named = {
        f"forward and backward, 100-way 5-shot, {int(count):,} features": row
        for count, row in cases.get("bases", {}).items()
    }
    for row in cases.get("rows", {}).values():
        named["`rff_fit` on a million rows, d = 64, 1,024 features"] = row
    rows = [[name, milliseconds(row), mebibytes(row)] for name, row in named.items()]
    return table("Many features, and many rows", ["case", "ms", "peak MiB"], rows)


def _exact_times(results: Results) -> str:
    cases, rows = by_case(results, "exact "), []
    names = list(dict.fromkeys(name for found in cases.values() for name in found))
    for cell, found in cases.items():
        if "fastvrf" in found and "plain" in found:
            ours, plain = found["fastvrf"], found["plain"]
            times = [milliseconds(found.get(name)) for name in names]
            ratio = times_as_fast(plain["seconds"] / ours["seconds"])
            rows.append([cell, *times, ratio, mebibytes(ours, 1), mebibytes(plain, 1)])
    head = ["case", *names, "over plain", "MiB, fastvrf", "MiB, plain"]
    return table("Milliseconds and peak memory", head, rows)


def _hardware(results: Results) -> str:
    return results["hardware"] + f", {results['instruction_set']}" * (results["device"] == "cpu")


def write(results: Results, docs: Path) -> None:
    """Replace these results' tables, and the chart if they have any jobs."""
    device, page, compared = results["device"], docs / "benchmarks.md", list(comparisons(results))
    mark = device if compared else f"{device}-covariances"
    between = re.compile(f"(?<=<!-- {mark} -->\n).*(?=<!-- /{mark} -->)", re.DOTALL)
    text = between.sub(lambda _: tables(results) + "\n", page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
    if compared:
        from bench.chart import draw

        draw(compared, _hardware(results), docs / f"speed-{device}.png")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.report", description=__doc__)
    stored = sorted(ROOT.glob("bench/results/*.json"))
    parser.add_argument("results", type=Path, nargs="*", default=stored)
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    args = parser.parse_args()
    for path in args.results:
        write(json.loads(path.read_text()), args.docs)


if __name__ == "__main__":
    main()

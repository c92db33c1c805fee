"""Turns stored results into the tables of ``docs/benchmarks.md`` and the README's chart."""

import argparse
import json
import re
from pathlib import Path

from bench.comparisons import (
    Comparison,
    Results,
    by_case,
    comparisons,
    label,
    mebibytes,
    milliseconds,
    share_of_peak,
    speed_ups,
    table,
)
from bench.rivals import RIVALS
from fastvrf.cli.checks.speed import JOBS

ROOT = Path(__file__).parents[1]


def tables(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    compared = list(comparisons(results))
    peak = f", with a measured peak of {results['peak_rate'] / 1e9:.0f} GFLOP/s" * bool(compared)
    intro = f"{_hardware(results)}{peak}. {versions}; commit {results['commit']}."
    if not results["passed"]:
        intro += " **Some benchmarks failed or were cut short, and are missing below.**"
    parts = [_means(compared, results), _times(compared, results), _memory(compared)]
    parts += [_growth(results), _exact_times(results)]
    return "\n\n".join([intro, *filter(None, parts)])


def _means(compared: list[Comparison], results: Results) -> str:
    rows = []
    for job, name in JOBS.items():
        ratios, whole = speed_ups(job, compared, results["device"])
        if ratios:
            rows.append([name, *(f"{r:.2f}×{'' if whole else ' (incomplete)'}" for r in ratios)])
    head = ["job", "over plain PyTorch", "over the fastest baseline", "its worst case"]
    return table("Speed-ups, as geometric means", head, rows)


def _times(compared: list[Comparison], results: Results) -> str:
    names = list(dict.fromkeys([*_columns(compared), *(n for c in compared for n in c.rows)]))
    rows = [
        [
            *_name(c),
            *(milliseconds(c.rows.get(name)) for name in names),
            _ratio(c.over_best),
            f"{share_of_peak(c, results):.0%}",
        ]
        for c in compared
    ]
    head = ["job", "case", *names, "speed-up", "of peak"]
    return table("Time in milliseconds, and the speed-up over the fastest baseline", head, rows)


def _memory(compared: list[Comparison]) -> str:
    large = [c for c in compared if (c.rows["plain"].get("memory") or 0) > 100 << 20]
    names = _columns(compared)
    rows = [[*_name(c), *(mebibytes(c.rows.get(name)) for name in names)] for c in large]
    return table(
        "Peak memory in MiB, where plain PyTorch takes over 100", ["job", "case", *names], rows
    )


def _columns(compared: list[Comparison]) -> list[str]:
    """Every rival, so that a gap shows, and those of our own entries that were timed."""
    timed = {name for c in compared for name in c.rows}
    return [name for name in RIVALS if name in timed or not name.startswith("fastvrf")]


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
            ratio = _ratio(plain["seconds"] / ours["seconds"])
            rows.append([cell, *times, ratio, mebibytes(ours, 1), mebibytes(plain, 1)])
    head = ["case", *names, "over plain", "MiB, fastvrf", "MiB, plain"]
    return table("Milliseconds and peak memory", head, rows)


def _hardware(results: Results) -> str:
    return results["hardware"] + f", {results['instruction_set']}" * (results["device"] == "cpu")


def _name(c: Comparison) -> tuple[str, str]:
    return JOBS[c.cell.job], label(c.cell)


def _ratio(speed_up: float) -> str:
    return f"{speed_up:.2f}×" if speed_up >= 1 else f"**{speed_up:.2f}×**"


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

"""Turns stored results into the tables of ``docs/benchmarks.md`` and the README's chart."""

import argparse
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from bench import exact, workloads
from bench.rivals import RIVALS
from fastvrf.backends import BACKENDS

ROOT = Path(__file__).parents[1]
PAGE = 4096  # the least memory that can be measured
JOBS = ("gram", "predict", "train", "solve")
TARGETS = {  # by job: over plain, and over the best rival
    "cpu": [(2, 1.5), (3, 1.6), (3.5, 1.6), (8, 6)],
    "cuda": [(3, 2), (5, 2), (4, 2), (4, 3)],
}
EXACT_TARGETS = [
    *((cell, "GPyTorch per class", "seconds", 5) for cell in exact.CELLS if cell.job == "marginal"),
    *((cell, "GPyTorch batched", "seconds", 1.5) for cell in exact.CELLS if cell.job == "marginal"),
    (exact.MIXTURE, "plain", "seconds", 5),
    (exact.MIXTURE, "plain", "memory", 10),
]
Results = dict[str, Any]


class Comparison(NamedTuple):
    cell: workloads.Cell
    rows: dict[str, dict[str, Any]]  # by contender
    over_plain: float
    over_best: float


def comparisons(results: Results) -> Iterator[Comparison]:
    cases = _cases(results, "job ")
    for cell in dict.fromkeys(
        c for s in (False, True) for c in workloads.cells(results["device"], s)
    ):
        rows = cases.get(str(cell), {})
        if "fastvrf" in rows and "plain" in rows:
            times = {name: row["seconds"] for name, row in rows.items()}
            # A graph's replay is compared with ours replayed, and a plain call with our plain call.
            ratios = {
                name: seconds
                / times.get("fastvrf" + " graph" * ("graph" in name), times["fastvrf"])
                for name, seconds in times.items()
                if not name.startswith("fastvrf")
            }
            yield Comparison(cell, rows, ratios["plain"], min(ratios.values()))


def tables(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    compared = list(comparisons(results))
    peak = f", with a measured peak of {results['peak_rate'] / 1e9:.0f} GFLOP/s" * bool(compared)
    intro = f"{results['hardware']}{peak}. {versions}; commit {results['commit']}."
    if not results["passed"]:
        intro += " **Some benchmarks failed or were cut short, and are missing below.**"
    parts = [_means(compared, results), _times(compared, results), _memory(compared)]
    parts += [_operators(results), _threads(results), _growth(results)]
    parts += [_exact_targets(results), _exact_times(results)]
    return "\n\n".join([intro, *filter(None, parts)])


def _means(compared: list[Comparison], results: Results) -> str:
    rows = []
    for job, (plain, best) in zip(JOBS, TARGETS[results["device"]], strict=True):
        if cells := [c for c in compared if c.cell.job == job and c.cell.in_mean]:
            over_plain = geometric_mean(c.over_plain for c in cells)
            over_best = geometric_mean(c.over_best for c in cells)
            worst = min(c.over_best for c in cells)
            held = [_held(over_plain, plain), _held(over_best, best), _held(worst, 1)]
            if not _complete(job, cells, results["device"]):
                held = [f"{ratio:.2f}× (incomplete)" for ratio in (over_plain, over_best, worst)]
            rows.append([job, *held])
    head = ["job", "over plain", "over the best rival", "worst cell, over the best rival"]
    return _table("Speed-ups, as geometric means", head, rows)


def _complete(job: str, compared: list[Comparison], device: str) -> bool:
    """Whether every cell of the job was timed against every rival that can do it."""
    rivals = {name for name in RIVALS if not name.startswith("fastvrf")}
    rivals -= {"scikit-learn"} if job == "train" or device == "cuda" else set()
    cells = {cell for cell in workloads.cells(device, False) if cell.job == job and cell.in_mean}
    return cells == {c.cell for c in compared if rivals <= set(c.rows)}


def _share(c: Comparison, results: Results) -> str:
    share = c.cell.operations() / results["peak_rate"] / c.rows["fastvrf"]["seconds"]
    if c.cell.workload.name not in [size.name for size in workloads.LARGE]:
        return f"{share:.0%}"
    target = 0.4 if results["device"] == "cuda" else 0.65 if c.cell.job == "gram" else 0.55
    return f"{share:.0%} ({_verdict(share >= target)} {target:.0%})"


def _times(compared: list[Comparison], results: Results) -> str:
    names = list(dict.fromkeys([*_columns(compared), *(n for c in compared for n in c.rows)]))
    rows = [
        [
            str(c.cell),
            *(_milliseconds(c.rows.get(name)) for name in names),
            f"{c.over_best:.2f}×",
            _share(c, results),
        ]
        for c in compared
    ]
    return _table("Milliseconds", ["cell", *names, "over the best", "share of peak"], rows)


def _memory(compared: list[Comparison]) -> str:
    large = [c for c in compared if (c.rows["plain"].get("memory") or 0) > 8 << 20]
    names = _columns(compared)
    rows = [[str(c.cell), *(_mebibytes(c.rows.get(name)) for name in names)] for c in large]
    return _table("Peak MiB of a call, where plain takes more than 8", ["cell", *names], rows)


def _columns(compared: list[Comparison]) -> list[str]:
    """Every rival, so that a gap shows, and those of our own entries that were timed."""
    timed = {name for c in compared for name in c.rows}
    return [name for name in RIVALS if name in timed or not name.startswith("fastvrf")]


def _operators(results: Results) -> str:
    ratios: dict[str, dict[str, str]] = {}
    for case, rows in _cases(results, "operator ").items():
        if len(rows) == 2:
            name, size = case.split()
            ratio = rows["reference"]["seconds"] / rows["fastvrf"]["seconds"]
            ratios.setdefault(name, {})[size] = f"{ratio:.2f}×"
    sizes = list(dict.fromkeys(size for row in ratios.values() for size in row))
    rows = [[f"`{name}`", *(row.get(size, "") for size in sizes)] for name, row in ratios.items()]
    return _table("Each operator over `fastvrf.reference`", ["operator", *sizes], rows)


def _threads(results: Results) -> str:
    rows = [
        [
            case,
            *map(_milliseconds, (r["1"], r["2"])),
            _held(r["1"]["seconds"] / r["2"]["seconds"], 1.7),
        ]
        for case, r in _cases(results, "threads ").items()
        if len(r) == 2
    ]
    return _table("One thread and two", ["cell × tasks", "one, ms", "two, ms", "speed-up"], rows)


def _growth(results: Results) -> str:
    cases, rows = _cases(results, ""), []
    for bases, row in cases.get("bases", {}).items():
        each = f"{1e6 * row['seconds'] / int(bases):.0f} µs a basis"
        rows.append([f"train-100-way, D = {bases}", _milliseconds(row), each, _within(row, 200)])
    for row in cases.get("rows", {}).values():
        problem, each = (
            "`rff_fit`, a million rows, d = 64, D = 1024",
            f"{row['seconds']:.1f} µs a row",
        )
        workspace = BACKENDS[results["device"]].workspace >> 20
        rows.append([problem, _milliseconds(row), each, _within(row, workspace)])
    return _table("Many bases, and many rows", ["problem", "ms", "that is", "peak MiB"], rows)


def _exact_targets(results: Results) -> str:
    cases, rows = _cases(results, "exact "), []
    for cell, rival, measure, target in EXACT_TARGETS:
        found = cases.get(str(cell), {})
        if found.get("fastvrf", {}).get(measure) is not None:
            ours = found["fastvrf"][measure] or PAGE
            ratio = _held(found[rival][measure] / ours, target) if rival in found else "not run"
            rows.append(
                [str(cell), f"{'time' if measure == 'seconds' else measure} of {rival}", ratio]
            )
    return _table("Targets", ["cell", "figure", "over ours"], rows)


def _exact_times(results: Results) -> str:
    cases, rows = _cases(results, "exact "), []
    names = list(dict.fromkeys(name for found in cases.values() for name in found))
    for cell, found in cases.items():
        if "fastvrf" in found and "plain" in found:
            ours, plain = found["fastvrf"], found["plain"]
            times = [_milliseconds(found.get(name)) for name in names]
            ratio = _held(plain["seconds"] / ours["seconds"], 1)
            rows.append([cell, *times, ratio, _mebibytes(ours, 1), _mebibytes(plain, 1)])
    head = ["cell", *names, "over plain", "MiB, fastvrf", "MiB, plain"]
    return _table("Milliseconds and peak memory", head, rows)


def _within(row: dict[str, Any], limit: int) -> str:
    return (
        _mebibytes(row) and f"{_mebibytes(row)} ({_verdict(row['memory'] <= limit << 20)} {limit})"
    )


def _cases(results: Results, prefix: str) -> dict[str, dict[str, dict[str, Any]]]:
    cases: dict[str, dict[str, dict[str, Any]]] = {}
    for row in results["rows"]:
        if row["case"].startswith(prefix):
            cases.setdefault(row["case"].removeprefix(prefix), {})[row["contender"]] = row
    return cases


def _held(ratio: float, target: float) -> str:
    return f"{ratio:.2f}× ({_verdict(ratio >= target)} {target})"


def _verdict(met: bool) -> str:
    return "target" if met else "**misses**"


def _milliseconds(row: dict[str, Any] | None) -> str:
    rounded = row and float(f"{1e3 * row['seconds']:.3g}")
    return f"{rounded:g}" if row else ""


def _mebibytes(row: dict[str, Any] | None, digits: int = 0) -> str:
    known = row and row.get("memory") is not None
    return f"{row['memory'] / 2**20:.{digits}f}" if row and known else ""


def _table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]]
    return "\n".join([f"### {title}", "", *lines]) if len(lines) > 2 else ""


def write(results: Results, docs: Path) -> None:
    """Replace these results' tables, and the chart if they have any jobs."""
    device, page, compared = results["device"], docs / "benchmarks.md", list(comparisons(results))
    mark = device if compared else f"{device}-covariances"
    between = re.compile(f"(?<=<!-- {mark} -->\n).*(?=<!-- /{mark} -->)", re.DOTALL)
    text = between.sub(lambda _: tables(results) + "\n", page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")
    if compared:
        from bench.chart import draw

        draw(compared, results["hardware"], docs / f"speed-{device}.png")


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

"""Reads stored results: the comparisons in them, and their figures as cells of a table."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from bench import workloads
from bench.rivals import RIVALS

Results = dict[str, Any]


class Comparison(NamedTuple):
    cell: workloads.Cell
    rows: dict[str, dict[str, Any]]  # by contender
    over_plain: float
    over_best: float


def comparisons(results: Results) -> Iterator[Comparison]:
    cases = by_case(results, "job ")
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


def speed_ups(job: str, compared: list[Comparison], device: str) -> tuple[list[float], bool]:
    """Geometric means over plain and the best rival, the worst case, and whether all were timed."""
    cases = [c for c in compared if c.cell.job == job and c.cell.in_mean]
    if not cases:
        return [], False
    over_best = [c.over_best for c in cases]
    means = geometric_mean(c.over_plain for c in cases), geometric_mean(over_best)
    return [*means, min(over_best)], _complete(job, cases, device)


def _complete(job: str, compared: list[Comparison], device: str) -> bool:
    """Whether every cell of the job was timed against every rival that can do it."""
    rivals = {name for name in RIVALS if not name.startswith("fastvrf")}
    rivals -= {"scikit-learn"} if job == "train" or device == "cuda" else set()
    cells = {cell for cell in workloads.cells(device, False) if cell.job == job and cell.in_mean}
    return cells == {c.cell for c in compared if rivals <= set(c.rows)}


def share_of_peak(c: Comparison, results: Results) -> float:
    return c.cell.operations() / results["peak_rate"] / c.rows["fastvrf"]["seconds"]


def label(cell: workloads.Cell) -> str:
    size = cell.workload
    if cell.job == "solve":
        return f"{size.tasks:,} systems, n = {size.n}"
    name, _, tasks = size.name.partition("-x")
    plain = {"sine": "sine regression", "large-D": f"{size.D:,} features"}
    return plain.get(name, f"{size.C:,}-way 5-shot") + f", {tasks} tasks" * bool(tasks)


def by_case(results: Results, prefix: str) -> dict[str, dict[str, dict[str, Any]]]:
    cases: dict[str, dict[str, dict[str, Any]]] = {}
    for row in results["rows"]:
        if row["case"].startswith(prefix):
            cases.setdefault(row["case"].removeprefix(prefix), {})[row["contender"]] = row
    return cases


def milliseconds(row: dict[str, Any] | None) -> str:
    rounded = row and float(f"{1e3 * row['seconds']:.3g}")
    return f"{rounded:g}" if row else ""


def mebibytes(row: dict[str, Any] | None, digits: int = 0) -> str:
    known = row and row.get("memory") is not None
    return f"{row['memory'] / 2**20:.{digits}f}" if row and known else ""


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]]
    return "\n".join([f"### {title}", "", *lines]) if len(lines) > 2 else ""

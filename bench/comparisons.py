"""Reads stored results: the comparisons in them, and their figures as cells of a table."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from bench import workloads
from bench.contenders import CONTENDERS, Contender, counterpart
from bench.result_files import Results

RIVALS = [contender for contender in CONTENDERS.values() if not contender.is_ours]
FLOAT32_RIVALS = [rival for rival in RIVALS if rival.precision == "full"]


class Match(NamedTuple):
    """One of our precisions, against the fastest of some rivals."""

    precision: str
    rivals: Sequence[Contender]


def _compiled_in(arithmetic: str) -> list[Contender]:
    return [CONTENDERS[f"compiled {arithmetic}"], CONTENDERS[f"compiled {arithmetic} graph"]]


OVER_PLAIN = Match("full", [CONTENDERS["plain"]])
OVER_FLOAT32 = Match("full", FLOAT32_RIVALS)
FAST_OVER_TF32 = Match("fast", _compiled_in("TF32"))
FAST_OVER_BFLOAT16 = Match("fast", _compiled_in("bfloat16"))
FAST_OVER_ALL = Match("fast", RIVALS)


class Comparison(NamedTuple):
    cell: workloads.Cell
    rows: dict[str, dict[str, Any]]  # by contender

    @property
    def over_plain(self) -> float:
        return self.speed_up(OVER_PLAIN)

    @property
    def over_best(self) -> float:
        return self.speed_up(OVER_FLOAT32)

    def speed_up(self, match: Match) -> float | None:
        """The least of the rivals' times over ours: replay against replay, call against call."""
        pairs = [(rival.name, counterpart(rival, match.precision)) for rival in match.rivals]
        ratios = [
            self.rows[rival]["seconds"] / self.rows[ours]["seconds"]
            for rival, ours in pairs
            if rival in self.rows and ours in self.rows
        ]
        return min(ratios, default=None)

    def is_complete(self, match: Match, device: str) -> bool:
        """Whether every rival that can do the cell was timed, and ours beside it."""
        return all(
            rival.name in self.rows and counterpart(rival, match.precision) in self.rows
            for rival in match.rivals
            if not rival.declines(self.cell, device)
        )


class SpeedUp(NamedTuple):
    """Over the cells of one job."""

    mean: float  # geometric
    worst: float
    complete: bool  # whether no cell and no rival is missing


def comparisons(results: Results) -> Iterator[Comparison]:
    cases = by_case(results, "job ")
    for cell in dict.fromkeys(
        c for s in (False, True) for c in workloads.cells(results["device"], s)
    ):
        rows = cases.get(str(cell), {})
        if "fastvrf" in rows and "plain" in rows:
            yield Comparison(cell, rows)


def speed_up(job: str, match: Match, compared: list[Comparison], device: str) -> SpeedUp | None:
    cases = [c for c in compared if c.cell.job == job and c.cell.in_mean and c.speed_up(match)]
    if not cases:
        return None
    ratios = [c.speed_up(match) for c in cases]
    cells = {cell for cell in workloads.cells(device, False) if cell.job == job and cell.in_mean}
    complete = cells == {c.cell for c in cases if c.is_complete(match, device)}
    return SpeedUp(geometric_mean(ratios), min(ratios), complete)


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


def milliseconds(row: dict[str, Any] | None, field: str = "seconds") -> str:
    rounded = row and float(f"{1e3 * row[field]:.3g}")
    return f"{rounded:g}" if row else ""


def mebibytes(row: dict[str, Any] | None, digits: int = 0) -> str:
    known = row and row.get("memory") is not None
    return f"{row['memory'] / 2**20:.{digits}f}" if row and known else ""


def times_as_fast(ratio: float) -> str:
    """A loss is bold."""
    return f"{ratio:.2f}×" if ratio >= 1 else f"**{ratio:.2f}×**"


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]]
    return "\n".join([f"### {title}", "", *lines]) if len(lines) > 2 else ""

"""Reads the rows of stored results, and words their figures as the cells of Markdown tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from bench.harness.result_files import Results

Row = dict[str, Any]  # one contender's figures in one case
Cases = dict[str, dict[str, Row]]  # by case, and then by contender


def by_case(results: Results, kind: str) -> Cases:
    """Gather the rows of the cases whose first word is ``kind``, under the rest of their names."""
    cases: Cases = {}
    for row in results["rows"]:
        first_word, _, name = row["case"].partition(" ")
        if first_word == kind:
            cases.setdefault(name, {})[row["contender"]] = row
    return cases


def contenders_of(cases: Cases) -> list[str]:
    """List every contender that has a row, in order."""
    return list(dict.fromkeys(name for rows in cases.values() for name in rows))


def ratio(rows: dict[str, Row], rival: str, ours: str = "fastvrf") -> float | None:
    """Return the rival's time over ours, or None unless both were timed."""
    if rival not in rows or ours not in rows:
        return None
    return rows[rival]["seconds"] / rows[ours]["seconds"]


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write a table under its heading, or nothing if it has no rows."""
    text = untitled_table(head, rows)
    return f"### {title}\n\n{text}" if text else ""


def untitled_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write a table, or nothing if it has no rows."""
    rows = list(rows)
    if not rows:
        return ""
    lines = [f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]]
    return "\n".join(lines)


def milliseconds(row: Row | None, field: str = "seconds") -> str:
    """Word a row's time, to three digits."""
    if not row:
        return ""
    rounded = float(f"{1e3 * row[field]:.3g}")
    return f"{rounded:g}"


def mebibytes(row: Row | None, digits: int = 0) -> str:
    """Word a row's peak memory, if it is known."""
    if not row or row.get("memory") is None:
        return ""
    return f"{row['memory'] / 2**20:.{digits}f}"


def times_as_fast(speed_up: float | None) -> str:
    """Word a speed-up, in bold if it is a loss."""
    if speed_up is None:
        return ""
    return f"{speed_up:.2f}×" if speed_up >= 1 else f"**{speed_up:.2f}×**"


def verdict(target: float, met: bool) -> str:
    """Word whether a target is met, to follow the figure."""
    return f"(target {target})" if met else f"(**misses** {target})"


def against_target(speed_up: float, target: float, complete: bool = True) -> str:
    """Word a speed-up beside its target. One that lacks a case or a rival meets none."""
    if not complete:
        return f"{speed_up:.2f}× (incomplete; the aim is {target})"
    return f"{speed_up:.2f}× {verdict(target, speed_up >= target)}"


def memory_against_limit(row: Row, limit: int) -> str:
    """Word a row's peak memory beside its limit in MiB."""
    if row["memory"] is None:
        return "unknown"
    return f"{mebibytes(row)} MiB {verdict(limit, row['memory'] <= limit << 20)}"


def device_times(subject: str, results: Results, kind: str) -> str:
    """Write the table of a GPU's own times beside the wall clock's. A CPU's results have none."""

    def figures(row: Row | None) -> str:
        if not row:
            return ""
        bound = "≤ " if row["device_waited"] else ""
        return f"{bound}{milliseconds(row, 'device_seconds')} of {milliseconds(row)}"

    if results["device"] != "cuda":
        return ""
    cases = by_case(results, kind)
    names = contenders_of(cases)
    rows = [[case, *(figures(found.get(name)) for name in names)] for case, found in cases.items()]
    title = f"{subject}: the GPU's milliseconds, of those on the wall clock"
    return table(title, ["case", *names], rows)

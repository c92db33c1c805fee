"""The tables of the four jobs: speed-ups, times, errors and memory, for each precision."""

from typing import Any

from bench.comparisons import (
    FAST_OVER_ALL,
    FAST_OVER_BFLOAT16,
    FAST_OVER_TF32,
    OVER_FLOAT32,
    OVER_PLAIN,
    Comparison,
    label,
    mebibytes,
    milliseconds,
    share_of_peak,
    speed_up,
    table,
    times_as_fast,
)
from bench.contenders import CONTENDERS, Contender
from bench.result_files import Results
from fastvrf.diagnostics.speed import JOBS


def means(compared: list[Comparison], device: str) -> str:
    rows = []
    for job, name in JOBS.items():
        if best := speed_up(job, OVER_FLOAT32, compared, device):
            ratios = speed_up(job, OVER_PLAIN, compared, device).mean, best.mean, best.worst
            rows.append([name, *(_mean(ratio, best.complete) for ratio in ratios)])
    head = ["job", "over plain PyTorch", "over the fastest baseline", "its worst case"]
    return table("Speed-ups, as geometric means", head, rows)


def times(compared: list[Comparison], results: Results) -> str:
    names = _columns(compared, results["device"], "full")
    rows = [
        [
            *_name(c),
            *(milliseconds(c.rows.get(name)) for name in names),
            times_as_fast(c.over_best),
            f"{share_of_peak(c, results):.0%}",
        ]
        for c in compared
    ]
    head = ["job", "case", *names, "speed-up", "of peak"]
    return table("Time in milliseconds, and the speed-up over the fastest baseline", head, rows)


def fast_means(compared: list[Comparison], device: str) -> str:
    matches = {"over compiled TF32": FAST_OVER_TF32} if device == "cuda" else {}
    matches["over compiled bfloat16"] = FAST_OVER_BFLOAT16
    matches["over the fastest baseline of any precision"] = FAST_OVER_ALL
    rows = []
    for job, name in JOBS.items():
        found = [speed_up(job, match, compared, device) for match in matches.values()]
        if any(found):
            rows.append([name, *(_mean(s.mean, s.complete) if s else "" for s in found)])
    return table('Speed-ups of `precision="fast"`, as geometric means', ["job", *matches], rows)


def fast_times(compared: list[Comparison], device: str) -> str:
    def figures(row: dict[str, Any] | None) -> str:
        return f"{milliseconds(row)} ({row['error']:.0e})" if row else ""

    names = _columns(compared, device, "fast")
    rows = [
        [*_name(c), *(figures(c.rows.get(name)) for name in names), times_as_fast(ratio)]
        for c in compared
        if (ratio := c.speed_up(FAST_OVER_ALL))
    ]
    title = "Lower precision: milliseconds (relative error), and the speed-up over any baseline"
    return table(title, ["job", "case", *names, "speed-up"], rows)


def memory(compared: list[Comparison], device: str) -> str:
    large = [c for c in compared if (c.rows["plain"].get("memory") or 0) > 100 << 20]
    # A graph's memory is set aside when it is captured, so a replay shows none.
    names = [name for name in _columns(compared, device, "full") if not CONTENDERS[name].graph]
    rows = [[*_name(c), *(mebibytes(c.rows.get(name)) for name in names)] for c in large]
    return table(
        "Peak memory in MiB, where plain PyTorch takes over 100", ["job", "case", *names], rows
    )


def _columns(compared: list[Comparison], device: str, precision: str) -> list[str]:
    """Every rival that could have run, so that a gap shows, and those of ours that were timed."""

    def is_shown(contender: Contender) -> bool:
        if contender.is_ours:
            return any(contender.name in c.rows for c in compared)
        return any(not contender.declines(c.cell, device) for c in compared)

    return [c.name for c in CONTENDERS.values() if c.precision == precision and is_shown(c)]


def _name(c: Comparison) -> tuple[str, str]:
    return JOBS[c.cell.job], label(c.cell)


def _mean(ratio: float, complete: bool) -> str:
    return f"{ratio:.2f}×" if complete else f"{ratio:.2f}× (incomplete)"

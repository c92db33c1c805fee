"""The tables of the four jobs: speed-ups, times, errors and memory, for each precision."""

from collections.abc import Collection

from bench.harness.result_files import Results
from bench.harness.tables import (
    Row,
    device_times,
    mebibytes,
    milliseconds,
    table,
    times_as_fast,
    untitled_table,
)
from bench.parts.jobs.comparisons import (
    FAST_OVER_ALL,
    FAST_OVER_BFLOAT16,
    FAST_OVER_FULL,
    FAST_OVER_TF32,
    OVER_FLOAT32,
    OVER_PLAIN,
    Comparison,
    Match,
    comparisons,
    label,
    mean_speed_up,
)
from bench.parts.jobs.contenders import CONTENDERS, Contender
from fastvrf.diagnostics.jobs import TITLES


def tables(results: Results) -> list[str]:
    return [
        _means(results),
        _times(results),
        _blas(results),
        _fast_means(results),
        _fast_times(results),
        device_times("Random features", results, "job"),
        _memory(results),
    ]


def headline(results: Results) -> str:
    """Write the README's table: each precision against the fastest baseline that it may meet."""
    matches = {
        "over plain PyTorch": OVER_PLAIN,
        "over the fastest float32 baseline": OVER_FLOAT32,
        '`precision="fast"`, over the fastest of any precision': FAST_OVER_ALL,
    }
    return untitled_table(["job", *matches], _rows_of_means(results, matches.values()))


def _rows_of_means(results: Results, matches: Collection[Match]) -> list[list[str]]:
    """Word each job's mean speed-up in each of these matches, if it has any."""
    rows = []
    for job, title in TITLES.items():
        found = [mean_speed_up(job, match, results) for match in matches]
        if any(found):
            figures = [_marked(each.mean, each.complete) if each else "" for each in found]
            rows.append([title, *figures])
    return rows


def _means(results: Results) -> str:
    rows = []
    for job, title in TITLES.items():
        if best := mean_speed_up(job, OVER_FLOAT32, results):
            ratios = mean_speed_up(job, OVER_PLAIN, results).mean, best.mean, best.worst
            rows.append([title, *(_marked(ratio, best.complete) for ratio in ratios)])
    head = ["job", "over plain PyTorch", "over the fastest baseline", "its worst case"]
    return table("Speed-ups, as geometric means", head, rows)


def _times(results: Results) -> str:
    names = _columns(results, "full")
    rows = [
        [
            *_job_and_case(each),
            *(milliseconds(each.rows.get(name)) for name in names),
            times_as_fast(each.speed_up(OVER_FLOAT32)),
            f"{each.share_of_peak(results['peak_rate']):.0%}",
        ]
        for each in comparisons(results)
    ]
    head = ["job", "case", *names, "speed-up", "of peak"]
    return table("Time in milliseconds, and the speed-up over the fastest baseline", head, rows)


def _blas(results: Results) -> str:
    """Say which kernel the NumPy baseline ran."""
    rows = [each.rows["NumPy"] for each in comparisons(results) if "NumPy" in each.rows]
    libraries = dict.fromkeys(row["blas"] for row in rows)
    return f"NumPy ran on {', and on '.join(libraries)}." if libraries else ""


def _fast_means(results: Results) -> str:
    if results["device"] == "cuda":
        matches = {"over compiled TF32": FAST_OVER_TF32}
    else:
        matches = {'over `"full"`, in the three large cases': FAST_OVER_FULL}
    matches["over compiled bfloat16"] = FAST_OVER_BFLOAT16
    matches["over the fastest baseline of any precision"] = FAST_OVER_ALL
    rows = _rows_of_means(results, matches.values())
    return table('Speed-ups of `precision="fast"`, as geometric means', ["job", *matches], rows)


def _fast_times(results: Results) -> str:
    def time_and_error(row: Row | None) -> str:
        return f"{milliseconds(row)} ({row['error']:.0e})" if row else ""

    names = _columns(results, "fast")
    rows = []
    for each in comparisons(results):
        if speed_up := each.speed_up(FAST_OVER_ALL):
            figures = [time_and_error(each.rows.get(name)) for name in names]
            rows.append([*_job_and_case(each), *figures, times_as_fast(speed_up)])
    title = "Lower precision: milliseconds (relative error), and the speed-up over any baseline"
    return table(title, ["job", "case", *names, "speed-up"], rows)


def _memory(results: Results) -> str:
    # Two kinds of call reuse memory that was set aside before, and so seem to take none: a graph's
    # replay, and NumPy's worker threads, whose heaps the allocator does not give back.
    names = [
        name for name in _columns(results, "full") if not CONTENDERS[name].graph and name != "NumPy"
    ]
    rows = [
        [*_job_and_case(each), *(mebibytes(each.rows.get(name)) for name in names)]
        for each in comparisons(results)
        if (each.rows["plain"].get("memory") or 0) > 100 << 20
    ]
    title = "Peak memory in MiB, where plain PyTorch takes over 100"
    return table(title, ["job", "case", *names], rows)


def _columns(results: Results, precision: str) -> list[str]:
    """Name every rival that could have run, so that a gap shows, and those of ours that did."""
    compared = comparisons(results)

    def is_shown(contender: Contender) -> bool:
        if contender.is_ours:
            return any(contender.name in each.rows for each in compared)
        return any(not contender.declines(each.cell, results["device"]) for each in compared)

    return [
        name
        for name, contender in CONTENDERS.items()
        if contender.precision == precision and is_shown(contender)
    ]


def _job_and_case(comparison: Comparison) -> tuple[str, str]:
    return TITLES[comparison.cell.job], label(comparison.cell)


def _marked(ratio: float, complete: bool) -> str:
    """Word a mean speed-up, with a mark if it lacks a case or a rival."""
    return f"{ratio:.2f}×" if complete else f"{ratio:.2f}× (incomplete)"

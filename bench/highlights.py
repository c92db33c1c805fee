"""The table of selected speed-ups that opens the README and the manual's page of benchmarks."""

from collections.abc import Mapping
from typing import NamedTuple

from bench.harness.result_files import Results
from bench.harness.tables import by_case, ratio, untitled_table
from bench.parts import gp_optimize
from bench.parts.jobs.comparisons import OVER_FLOAT32, OVER_PLAIN, comparisons, mean_speed_up


class Highlight(NamedTuple):
    """One row of the table."""

    job: str
    section: str  # the anchor in docs/benchmarks.md that has the command and all the figures
    speed_up: str
    baseline: str


def highlights(stored: Mapping[str, Results], page: str = "") -> str:
    """Write the table.

    Args:
        stored: the files in ``bench/results/``, by their names without the suffix.
        page: the path from the table to the page of benchmarks; empty on that page itself.
    """
    rows = [
        _hyperparameters(stored["cpu-gp-optimize"]),
        _protonet(stored["cpu-whole-jobs"]),
        _ridge_solves(stored["cpu"]),
        _random_features(stored["cpu"]),
    ]
    cells = [[f"[{row.job}]({page}#{row.section})", row.speed_up, row.baseline] for row in rows]
    return untitled_table(["job", "speed-up", "compared with"], cells)


def _hyperparameters(results: Results) -> Highlight:
    job = gp_optimize.JOBS["30-points"]
    rows = by_case(results, "gp-optimize")["30-points"]
    ours = gp_optimize.seconds_per_task(rows["fastvrf"])
    theirs = gp_optimize.seconds_per_task(rows[gp_optimize.RIVAL])
    processes = f"{job.tasks:,} Gaussian processes, of {job.n} points each"
    return Highlight(
        job=f"fitting the hyperparameters of {processes}",
        section="fitting-hyperparameters",
        speed_up=_rounded(theirs / ours),
        baseline="scikit-learn, one at a time, with one BLAS thread",
    )


def _protonet(results: Results) -> Highlight:
    rows = by_case(results, "whole-job")["5-way"]
    return Highlight(
        job="evaluating ProtoNet on 5-way 1-shot tasks, from precomputed features",
        section="whole-evaluations",
        speed_up=_rounded(ratio(rows, "easyfsl", "fastvrf ProtoNet")),
        baseline="easyfsl",
    )


def _ridge_solves(results: Results) -> Highlight:
    solves = [each for each in comparisons(results) if each.cell.job == "solve"]
    sizes = [each.cell.workload.n for each in solves]
    speed_ups = [each.speed_up(OVER_FLOAT32) for each in solves]
    return Highlight(
        job=f"solving batches of ridge regressions, of {min(sizes)} to {max(sizes)} points each",
        section="random-features-and-ridge-regression",
        speed_up=f"{_rounded(min(speed_ups))} to {_rounded(max(speed_ups))}",
        baseline="the fastest baseline (hand-tuned NumPy or hand-tuned PyTorch)",
    )


def _random_features(results: Results) -> Highlight:
    over_plain = mean_speed_up("predict", OVER_PLAIN, results).mean
    over_fastest = mean_speed_up("predict", OVER_FLOAT32, results).mean
    return Highlight(
        job="fitting and predicting with random Fourier features (mean of five cases)",
        section="random-features-and-ridge-regression",
        speed_up=f"{_rounded(over_plain)} and {_rounded(over_fastest)}",
        baseline="plain PyTorch, and the fastest baseline (mostly hand-tuned NumPy)",
    )


def _rounded(speed_up: float | None) -> str:
    """Word a speed-up to about two digits, or say that its baseline was left out of the run."""
    if speed_up is None:
        return "not measured"
    return f"{speed_up:.1f}×" if speed_up < 10 else f"{speed_up:.0f}×"

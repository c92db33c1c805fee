"""The speed that the four jobs should reach, beside what was measured."""

from collections.abc import Iterator

from bench import workloads
from bench.harness.case import Target
from bench.harness.result_files import Results
from bench.harness.tables import against_target
from bench.parts.jobs.comparisons import (
    FAST_OVER_ALL,
    FAST_OVER_BFLOAT16,
    FAST_OVER_FULL,
    FAST_OVER_TF32,
    OVER_FLOAT32,
    OVER_PLAIN,
    comparisons,
    mean_speed_up,
)
from fastvrf.diagnostics.jobs import TITLES

# The geometric means to reach in gram, predict, train and solve. A GPU's are meant for an H100.
FULL = {
    "cpu": {"over plain": (2, 3, 3.5, 8), "over the best rival": (1.5, 1.55, 2.4, 6)},
    "cuda": {"over plain": (3, 5, 4, 4), "over the best rival": (2, 2, 2, 3)},
}
FAST = {
    "cpu": [
        ("over full, in the three large cells", FAST_OVER_FULL, (1.6, 1.6, 1.5)),
        ("over the best rival of any precision", FAST_OVER_ALL, (1.25, 1.25, 1.25)),
    ],
    "cuda": [
        ("over compiled TF32", FAST_OVER_TF32, (1.5, 2, 1.5)),
        ("over compiled bfloat16", FAST_OVER_BFLOAT16, (1, 1.2, 1)),
    ],
}
SHARE_OF_PEAK = {  # in the large cells
    "cpu": {"gram": 0.65, "predict": 0.55, "train": 0.55},
    "cuda": {"gram": 0.4, "predict": 0.4, "train": 0.4},
}


def targets(results: Results) -> Iterator[Target]:
    yield from _full(results)
    yield from _fast(results)
    large = [size.name for size in workloads.LARGE]
    for each in comparisons(results):
        if each.cell.workload.name in large:
            target = SHARE_OF_PEAK[results["device"]][each.cell.job]
            share = each.share_of_peak(results["peak_rate"])
            yield f"{each.cell}, of the peak rate", against_target(share, target)


def _full(results: Results) -> Iterator[Target]:
    for index, job in enumerate(TITLES):
        if best := mean_speed_up(job, OVER_FLOAT32, results):
            means = mean_speed_up(job, OVER_PLAIN, results).mean, best.mean
            for (name, aims), mean in zip(FULL[results["device"]].items(), means, strict=True):
                yield f"{job}, {name}", against_target(mean, aims[index], best.complete)
            yield f"{job}, worst case", against_target(best.worst, 1, best.complete)


def _fast(results: Results) -> Iterator[Target]:
    for index, job in enumerate(["gram", "predict", "train"]):
        for name, match, aims in FAST[results["device"]]:
            if found := mean_speed_up(job, match, results):
                yield f"fast {job}, {name}", against_target(found.mean, aims[index], found.complete)
        if best := mean_speed_up(job, FAST_OVER_ALL, results):
            yield f"fast {job}, worst case", against_target(best.worst, 1, best.complete)

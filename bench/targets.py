"""What ``python -m bench`` prints for developers beside the manual's tables: the targets."""

from collections.abc import Iterator

from bench import exact, workloads
from bench.comparisons import (
    FAST_OVER_ALL,
    FAST_OVER_BFLOAT16,
    FAST_OVER_TF32,
    OVER_FLOAT32,
    OVER_PLAIN,
    Comparison,
    by_case,
    comparisons,
    share_of_peak,
    speed_up,
    table,
)
from bench.machine import verdict
from bench.result_files import Results
from fastvrf.backends import BACKENDS
from fastvrf.diagnostics.speed import JOBS

PAGE = 4096  # the least memory that can be measured
# The geometric means to reach in gram, predict, train and solve. A GPU's are meant for an H100.
FULL = {
    "cpu": {"over plain": (2, 3, 3.5, 8), "over the best rival": (1.5, 1.6, 1.6, 6)},
    "cuda": {"over plain": (3, 5, 4, 4), "over the best rival": (2, 2, 2, 3)},
}
FAST = {
    "cpu": [("over the best rival of any precision", FAST_OVER_ALL, (1.25, 1.25, 1.25))],
    "cuda": [
        ("over compiled TF32", FAST_OVER_TF32, (1.5, 2, 1.5)),
        ("over compiled bfloat16", FAST_OVER_BFLOAT16, (1, 1.2, 1)),
    ],
}
EXACT = [
    *((cell, "GPyTorch per class", "seconds", 5) for cell in exact.CELLS if cell.job == "marginal"),
    *((cell, "GPyTorch batched", "seconds", 1.5) for cell in exact.CELLS if cell.job == "marginal"),
    (exact.MIXTURE, "plain", "seconds", 5),
    (exact.MIXTURE, "plain", "memory", 10),
    *((cell, "plain", "seconds", 1) for cell in exact.CELLS),
]
Row = tuple[str, str]


def tables(results: Results) -> str:
    rows = [*_jobs(results), *_scaling(results), *_exact(results)]
    parts = [_operators(results), table("Targets", ["figure", "measured"], rows)]
    return "\n\n".join(filter(None, parts))


def _jobs(results: Results) -> Iterator[Row]:
    compared, device = list(comparisons(results)), results["device"]
    yield from _full(compared, device)
    yield from _fast(compared, device)
    for c in compared:
        if c.cell.workload.name in [size.name for size in workloads.LARGE]:
            target = 0.4 if device == "cuda" else 0.65 if c.cell.job == "gram" else 0.55
            yield f"{c.cell}, of the peak rate", _held(share_of_peak(c, results), target)


def _full(compared: list[Comparison], device: str) -> Iterator[Row]:
    for index, job in enumerate(JOBS):
        if best := speed_up(job, OVER_FLOAT32, compared, device):
            means = speed_up(job, OVER_PLAIN, compared, device).mean, best.mean
            for (name, targets), mean in zip(FULL[device].items(), means, strict=True):
                yield f"{job}, {name}", _held(mean, targets[index], best.complete)
            yield f"{job}, worst case", _held(best.worst, 1, best.complete)


def _fast(compared: list[Comparison], device: str) -> Iterator[Row]:
    for index, job in enumerate(["gram", "predict", "train"]):
        for name, match, targets in FAST[device]:
            if found := speed_up(job, match, compared, device):
                yield f"fast {job}, {name}", _held(found.mean, targets[index], found.complete)
        if best := speed_up(job, FAST_OVER_ALL, compared, device):
            yield f"fast {job}, worst case", _held(best.worst, 1, best.complete)


def _scaling(results: Results) -> Iterator[Row]:
    for case, rows in by_case(results, "threads ").items():
        if len(rows) == 2:
            yield f"{case}, two threads", _held(rows["1"]["seconds"] / rows["2"]["seconds"], 1.7)
    limits = {"bases": 200, "rows": BACKENDS[results["device"]].workspace >> 20}
    for case, limit in limits.items():
        for name, row in by_case(results, "").get(case, {}).items():
            if row["memory"] is not None:
                used = row["memory"] / 2**20
                yield f"many {case}, {name}", f"{used:.0f} MiB{verdict(limit, used <= limit)}"


def _exact(results: Results) -> Iterator[Row]:
    for cell, rival, measure, target in EXACT:
        found = by_case(results, "exact ").get(str(cell), {})
        if found.get("fastvrf", {}).get(measure) is not None:
            ours = found["fastvrf"][measure] or PAGE
            ratio = _held(found[rival][measure] / ours, target) if rival in found else "not run"
            yield f"{cell}, {measure} of {rival}", ratio


def _operators(results: Results) -> str:
    ratios: dict[str, dict[str, str]] = {}
    for case, rows in by_case(results, "operator ").items():
        if len(rows) == 2:
            name, size = case.split()
            ratio = rows["reference"]["seconds"] / rows["fastvrf"]["seconds"]
            ratios.setdefault(name, {})[size] = f"{ratio:.2f}×"
    sizes = list(dict.fromkeys(size for row in ratios.values() for size in row))
    rows = [[f"`{name}`", *(row.get(size, "") for size in sizes)] for name, row in ratios.items()]
    return table("Each operator over `fastvrf.reference`", ["operator", *sizes], rows)


def _held(ratio: float, target: float, complete: bool = True) -> str:
    if not complete:
        return f"{ratio:.2f}× (incomplete; the aim is {target})"
    return f"{ratio:.2f}×{verdict(target, ratio >= target)}"

"""``HadamardDraws`` against dense draws, which are other bases, and against torch's transforms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import fastvrf
from bench.harness.case import Case, Part, Prepare, Prepared, Target, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import (
    against_target,
    by_case,
    mebibytes,
    memory_against_limit,
    milliseconds,
    ratio,
    table,
    times_as_fast,
)
from bench.rivals.hadamard import TRANSFORMS, in_torch
from bench.workloads import LARGE_D
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.answers import Answer, require_accurate, require_close
from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.problems import Cell, RandomTensors, Workload, job_inputs
from fastvrf.diagnostics.timer import estimate_seconds

Inputs = dict[str, Any]  # a job's tensors, whose draws may be HadamardDraws

RIVALS = {  # and their columns
    "dense": "over our dense draws",
    "plain dense": "over plain PyTorch, dense",
    "torch transform": "over PyTorch's transform",
}
CONTENDERS = ["fastvrf", "fastvrf torch", *RIVALS]
WIDTHS = (16, 64, 256, 1024)
TITLES = {
    "predict-large-D": f"fit and predict, d = {LARGE_D.d}",
    "train-large-D": f"forward and backward, d = {LARGE_D.d}",
} | {f"features-{d}-wide": f"features of {LARGE_D.m} points, d = {d:,}" for d in WIDTHS}
TARGETS = {  # in these cases the transforms are compiled too
    "predict-large-D": {"dense": 4, "plain dense": 15, "torch transform": 2},
    "train-large-D": {"dense": 4, "torch transform": 2},
    "features-1024-wide": {"dense": 8, "torch transform": 2},
}
HUGE = LARGE_D._replace(tasks=1, d=1600, D=2**20)
MOST_MEBIBYTES = 300  # of that one


def cases(options: Options) -> Iterator[Case]:
    size = LARGE_D._replace(n=5, m=5, D=1024) if options.smoke else LARGE_D
    cells = [Cell("predict", size), Cell("train", size)]
    cells += [Cell("features", size._replace(name=f"{d}-wide", tasks=1, d=d)) for d in WIDTHS]
    for cell in cells:
        yield Case(f"hadamard {cell}", CONTENDERS, partial(_set_up, cell, options))
    huge = HUGE._replace(D=2**12) if options.smoke else HUGE
    set_up = partial(_set_up_huge, huge, options.device)
    yield Case(f"hadamard-memory {huge.D}-features", ["fastvrf"], set_up, most_turns=1)


def _sample(size: Workload, device: str) -> fastvrf.HadamardDraws:
    generator = RandomTensors(device=device).generator
    return fastvrf.HadamardDraws.sample(size.D, size.d, generator=generator, device=device)


def _set_up(cell: Cell, options: Options) -> Prepare:
    job = cell.job
    dense = job_inputs(cell, options.device)
    inputs = dense | {"draws": _sample(cell.workload, options.device)}
    doubles = {name: value.to(torch.float64) for name, value in inputs.items()}
    singles = _plain(job, inputs | {"draws": inputs["draws"].dense()})()
    truths = _plain(job, doubles | {"draws": doubles["draws"].dense()})()

    def prepare(contender: str) -> Prepared:
        if contender == "dense":
            return Prepared(_ours(job, dense))
        if contender == "plain dense":
            return Prepared(_plain(job, dense))
        if contender == "torch transform":
            compiling = str(cell) in TARGETS and not options.smoke
            return _fastest_transform(job, inputs, truths, compiling)
        run = _ours(job, inputs, "torch" if contender == "fastvrf torch" else None)
        require_accurate(run(), singles, truths)
        return Prepared(run)

    return prepare


def _ours(job: str, inputs: Inputs, backend: str | None = None) -> Run:
    if job != "features":
        return jobs.ours(job, inputs, backend)
    bases = fastvrf.GaussianBases(inputs["mean"], inputs["std"], inputs["draws"])
    return lambda: (fastvrf.rff_features(inputs["query"], bases, inputs["bias"], backend=backend),)


def _plain(job: str, inputs: Inputs) -> Run:
    return _ours(job, inputs, "reference") if job == "features" else jobs.plain(job, inputs)


def _fastest_transform(job: str, inputs: Inputs, truths: Answer, compiling: bool) -> Prepared:
    """Check and time each of the transforms in torch, and return the fastest with its name."""
    torch.compiler.reset()
    tensors = {name: value for name, value in inputs.items() if name != "draws"}
    runs = {}
    for name, transform in TRANSFORMS.items():
        function = in_torch(transform, inputs["draws"], job)
        runs[name] = jobs.as_run(function, job, tensors)
        if compiling:
            compiled = torch.compile(function, dynamic=False)
            runs[f"{name}, compiled"] = jobs.as_run(compiled, job, tensors)
    for run in runs.values():
        require_close(run(), truths)
    best = min(runs, key=lambda name: estimate_seconds(runs[name], inputs["x"].device))
    return Prepared(runs[best], {"transform": best})


def _set_up_huge(size: Workload, device: str) -> Prepare:
    """Set up a prediction with more features than dense draws would have room for."""
    inputs = job_inputs(Cell("predict", size._replace(D=1)), device)
    inputs["draws"] = _sample(size, device)
    inputs["bias"] = RandomTensors(1, device).phases(size.D)
    return timing_only({"fastvrf": jobs.ours("predict", inputs)})


def tables(results: Results) -> list[str]:
    rows = []
    for case, found in by_case(results, "hadamard").items():
        times = [milliseconds(found.get(name)) for name in ("fastvrf", "fastvrf torch")]
        speed_ups = [times_as_fast(ratio(found, rival)) for rival in RIVALS]
        transform = found.get("torch transform", {}).get("transform", "")
        rows.append([TITLES[case], *times, *speed_ups, transform])
    head = ["job", "ms", "torch backend, ms", *RIVALS.values(), "which is"]
    texts = [table("Milliseconds and speed-ups", head, rows)]
    for case, found in by_case(results, "hadamard-memory").items():
        row = found["fastvrf"]
        count = int(case.removesuffix("-features"))
        texts.append(
            f"One 20-way 5-shot task at d = {HUGE.d:,} and D = {count:,} takes "
            f"{row['seconds']:.2f} s, and {mebibytes(row) or 'unknown'} MiB beyond its inputs."
        )
    return texts


def targets(results: Results) -> Iterator[Target]:
    for case, found in by_case(results, "hadamard").items():
        for rival, target in TARGETS.get(case, {}).items():
            if speed_up := ratio(found, rival):
                yield f"Hadamard {case}, {RIVALS[rival]}", against_target(speed_up, target)
    for case, found in by_case(results, "hadamard-memory").items():
        yield f"Hadamard {case}", memory_against_limit(found["fastvrf"], MOST_MEBIBYTES)


PART = Part(cases, tables, targets)

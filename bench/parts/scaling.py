"""How time and memory grow: with threads, with the features and with the rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

import fastvrf
from bench import workloads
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
)
from bench.parts.jobs.contenders import CONTENDERS, Problem
from fastvrf.backends import BACKENDS
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.answers import require_close
from fastvrf.diagnostics.problems import Cell, RandomTensors, Workload, job_inputs

THREADS = {"1 thread": 1, "2 threads": 2}
BATCHES = {"2-tasks": 2, "1-task": 1}
FEATURES = {"8,192 features": 8192, "81,920 features": 81_920}
MILLION_ROWS = Workload("million-rows", 1, n=1_000_000, m=1, d=64, D=1024)


def cases(options: Options) -> Iterator[Case]:
    if options.device == "cpu":
        yield from _thread_cases(options.smoke)
    size = workloads.SINE._replace(tasks=1) if options.smoke else workloads.WAY_100
    set_up = partial(_many_features, size, options.device)
    yield Case("growth many-features", list(FEATURES), set_up)
    size = MILLION_ROWS._replace(n=10_000, D=16) if options.smoke else MILLION_ROWS
    set_up = partial(_many_rows, size, options.device)
    yield Case("growth million-rows", ["fastvrf"], set_up, most_turns=1)


def _thread_cases(smoke: bool) -> Iterator[Case]:
    for job in ("gram", "predict", "train"):
        for size in [workloads.SINE] if smoke else workloads.LARGE:
            for batch, tasks in BATCHES.items():
                cell = Cell(job, size._replace(tasks=tasks))
                set_up = partial(_on_any_threads, cell)
                yield Case(f"threads {cell}-{batch}", list(THREADS), set_up, _with_threads)


@contextmanager
def _with_threads(contender: str) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(THREADS[contender])
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _checked(cell: Cell, device: str) -> jobs.Run:
    """Return our run of a cell, whose answer has met the accuracy rule."""
    run, _ = Problem(cell, device).checked(CONTENDERS["fastvrf"])
    return run


def _on_any_threads(cell: Cell) -> Prepare:
    return lambda contender: Prepared(_checked(cell, "cpu"))


def _many_features(size: Workload, device: str) -> Prepare:
    def prepare(contender: str) -> Prepared:
        grown = size._replace(D=FEATURES[contender])
        # Plain torch needs gigabytes for all the queries, so the answer is checked on a few.
        _checked(Cell("train", grown._replace(tasks=1, m=100)), device)
        return Prepared(jobs.ours("train", job_inputs(Cell("train", grown), device)))

    return prepare


def _many_rows(size: Workload, device: str) -> Prepare:
    """Fit targets that the features can express, so that the fit must reproduce them."""
    inputs = job_inputs(Cell("predict", size), device)
    x = inputs["x"]
    bases = inputs["draws"], inputs["bias"]
    y = fastvrf.rff_predict(x, RandomTensors(1, device).normal(size.D, 1), *bases)
    fit = partial(fastvrf.rff_fit, x, y, *bases, 1.0, backend=device)
    predicted = fastvrf.reference.rff_predict(x[:, :1000], fit(), *bases)
    require_close([predicted], [y[:, :1000]], tolerance=0.02)
    return timing_only({"fastvrf": fit})


def tables(results: Results) -> list[str]:
    growth = by_case(results, "growth")
    titled = {
        f"forward and backward, 100-way 5-shot, {features}": row
        for features, row in growth.get("many-features", {}).items()
    }
    for row in growth.get("million-rows", {}).values():
        titled["`rff_fit` on a million rows, d = 64, 1,024 features"] = row
    rows = [[title, milliseconds(row), mebibytes(row)] for title, row in titled.items()]
    return [table("Many features, and many rows", ["case", "ms", "peak MiB"], rows)]


def targets(results: Results) -> Iterator[Target]:
    for case, rows in by_case(results, "threads").items():
        if speed_up := ratio(rows, "1 thread", "2 threads"):
            yield f"{case}, two threads", against_target(speed_up, 1.7)
    limits = {"many-features": 200, "million-rows": BACKENDS[results["device"]].workspace >> 20}
    for case, rows in by_case(results, "growth").items():
        for contender, row in rows.items():
            yield f"{case}, {contender}", memory_against_limit(row, limits[case])


PART = Part(cases, tables, targets)

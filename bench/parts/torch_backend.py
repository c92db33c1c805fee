"""The torch backend against the hand-tuned rival on the large cells, and its memory by D."""

from collections.abc import Iterator
from functools import partial

from bench import workloads
from bench.harness.case import Case, Part, Prepare, Prepared
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import (
    by_case,
    contenders_of,
    mebibytes,
    milliseconds,
    ratio,
    table,
    verdict,
)
from bench.parts.jobs.contenders import CONTENDERS, Problem
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.memory import peak_memory
from fastvrf.diagnostics.problems import Cell, Workload, job_inputs

JOBS = ("gram", "predict", "train")
OURS, RIVAL = "fastvrf torch", "tuned"
TARGET = 1.1  # our time over the rival's
# Both are past the workspace, below which memory does grow.
FEATURES = {"65,536 features": 65_536, "262,144 features": 262_144}
FOR_MEMORY = Workload("memory", 1, n=500, m=500, d=32, C=100)


def cases(options: Options) -> Iterator[Case]:
    for job in JOBS:
        for size in [workloads.SINE] if options.smoke else workloads.LARGE:
            cell = Cell(job, size)
            yield Case(f"torch-backend {cell}", [OURS, RIVAL], partial(_against_tuned, cell))
    size = FOR_MEMORY._replace(n=2, m=2, d=2, C=2) if options.smoke else FOR_MEMORY
    for job in JOBS:
        set_up = partial(_by_features, job, size)
        yield Case(f"torch-backend-memory {job}", list(FEATURES), set_up, measures_itself=True)


def _against_tuned(cell: Cell) -> Prepare:
    problem = Problem(cell, "cpu")

    def prepare(contender: str) -> Prepared:
        run, error = problem.checked(CONTENDERS[contender])
        return Prepared(run, {"error": error})

    return prepare


def _by_features(job: str, size: Workload) -> Prepare:
    def prepare(contender: str) -> Prepared:
        inputs = job_inputs(Cell(job, size._replace(D=FEATURES[contender])), "cpu")
        run = jobs.ours(job, inputs, "torch")
        return Prepared(lambda: {"memory": peak_memory(run, "cpu")})

    return prepare


def tables(results: Results) -> list[str]:
    times = []
    for case, rows in by_case(results, "torch-backend").items():
        if slowdown := ratio(rows, OURS, RIVAL):
            judged = f"{slowdown:.2f} {verdict(TARGET, slowdown <= TARGET)}"
            times.append([case, milliseconds(rows[OURS]), milliseconds(rows[RIVAL]), judged])
    measured = by_case(results, "torch-backend-memory")
    counts = contenders_of(measured)
    memory = [
        [job, *(mebibytes(rows.get(count)) for count in counts)] for job, rows in measured.items()
    ]
    return [
        table("The torch backend's milliseconds", ["case", OURS, RIVAL, "ours over tuned"], times),
        table("Its peak MiB, at n = m = 500, d = 32 and C = 100", ["job", *counts], memory),
    ]


PART = Part(cases, tables, in_manual=False, cpu_only=True)

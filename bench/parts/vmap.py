"""Calls under ``torch.vmap`` against the same calls with a task dimension, in time and memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import fastvrf
from bench.harness.case import Case, Part, Prepare, Target, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import Row, by_case, mebibytes, milliseconds, ratio, table, verdict
from bench.workloads import LARGE_D, SINE, WAY_5, WAY_20, WAY_100
from fastvrf.covariances import RBF
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.answers import require_close
from fastvrf.diagnostics.problems import Cell, Workload, job_inputs

MAPPED, BATCHED = "vmap", "batched"
TARGET = 1.15  # the mapped call's time and memory over the batched one's
SLACK = 1 << 20  # bytes by which resident memory varies between equal calls


class Job(NamedTuple):
    """A function of the inputs of the train job, and those of them that differ between tasks."""

    function: Callable[..., Tensor]
    mapped: tuple[str, ...]
    backward: bool = False


def _ridge(mean: Tensor, std: Tensor, draws: Tensor, **rest: Tensor) -> Tensor:
    x, y, query, bias, ridge = (rest[name] for name in ("x", "y", "query", "bias", "ridge"))
    bases = fastvrf.GaussianBases(mean, std, draws)
    return fastvrf.rff_krr(x, y, query, bases, bias, ridge, check=False)


def _process(x: Tensor, y: Tensor, query: Tensor, ridge: Tensor, **unused: Tensor) -> Tensor:
    return fastvrf.gp_predict(RBF(1.0), x, y, query, ridge, check=False).mean


OF_A_TASK = ("x", "y", "query", "mean", "std")
JOBS = {
    "predict": Job(_ridge, OF_A_TASK),
    "train": Job(_ridge, OF_A_TASK, backward=True),
    "predict-one-support": Job(_ridge, ("query",)),
    "process": Job(_process, OF_A_TASK),
    "process-one-support": Job(_process, ("query",)),
}
SIZES = {
    "predict": [WAY_5, WAY_20, WAY_100, LARGE_D._replace(name="huge-D", D=65_536)],
    "train": [WAY_5, WAY_20, LARGE_D],
    "predict-one-support": [WAY_20],
    "process": [WAY_20, WAY_100],
    "process-one-support": [WAY_100],
}


def cases(options: Options) -> Iterator[Case]:
    for name, job in JOBS.items():
        for size in [SINE] if options.smoke else SIZES[name]:
            set_up = partial(_set_up, job, size, options.device)
            yield Case(f"vmap {name}-{size.name}", [MAPPED, BATCHED], set_up)


def _set_up(job: Job, size: Workload, device: str) -> Prepare:
    kind = "train" if job.backward else "predict"
    inputs = job_inputs(Cell(kind, size), device)
    inputs |= {name: inputs[name][0] for name in OF_A_TASK if name not in job.mapped}

    def under_vmap(**tensors: Tensor) -> Tensor:
        own = {name: tensors[name] for name in job.mapped}
        return torch.vmap(lambda task: job.function(**tensors | task))(own)

    runs = {
        MAPPED: jobs.as_run(under_vmap, kind, inputs),
        BATCHED: jobs.as_run(job.function, kind, inputs),
    }
    require_close(runs[MAPPED](), runs[BATCHED]())
    return timing_only(runs)


def _time_against_target(found: dict[str, Row]) -> str:
    slowdown = ratio(found, MAPPED, BATCHED)
    return f"{slowdown:.2f} {verdict(TARGET, slowdown <= TARGET)}" if slowdown else ""


def _memory_against_target(found: dict[str, Row]) -> str:
    mapped, batched = (found.get(name, {}).get("memory") for name in (MAPPED, BATCHED))
    if mapped is None or batched is None:
        return "unknown"
    judged = verdict(TARGET, mapped <= TARGET * batched + SLACK)
    return f"{mebibytes(found[MAPPED], 1)} MiB against {mebibytes(found[BATCHED], 1)} {judged}"


def tables(results: Results) -> list[str]:
    rows = []
    for case, found in by_case(results, "vmap").items():
        times = [milliseconds(found.get(name)) for name in (MAPPED, BATCHED)]
        rows.append([case, *times, _time_against_target(found), _memory_against_target(found)])
    head = ["case", "vmap, ms", "batched, ms", "vmap over batched", "peak memory"]
    return [table("Under `torch.vmap`, and with a task dimension", head, rows)]


def targets(results: Results) -> Iterator[Target]:
    for case, found in by_case(results, "vmap").items():
        if judged := _time_against_target(found):
            yield f"vmap {case}, time over the batched call's", judged
            yield f"vmap {case}, memory", _memory_against_target(found)


PART = Part(cases, tables, targets, in_manual=False)

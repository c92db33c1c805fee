"""The NumPy rival: the fastest of the ways in which a skilled user could run ``numpy_jobs``."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from threadpoolctl import ThreadpoolController

from bench.harness import machine
from bench.rivals import numpy_jobs
from bench.workloads import PER_TASK
from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.problems import Tensors
from fastvrf.diagnostics.timer import estimate_seconds

Arrays = dict[str, ndarray]
Results = tuple[ndarray, ...]

LIBRARIES = ThreadpoolController().select(user_api="blas")  # NumPy's and SciPy's


class Variant(NamedTuple):
    """The choices that are made by timing."""

    solver: numpy_jobs.Solver
    workers: int  # Python threads that share the tasks, or 1 to leave the threads to BLAS
    batch: int  # the tasks in one step: one stays in the cache, and many save Python's time


def fastest(job: str, inputs: Tensors) -> Run:
    """Return the run of the job's fastest variant."""
    LIBRARIES.limit(limits=torch.get_num_threads())  # for good: no rival may have more than ours

    def seconds(run: Run) -> float:
        machine.wait_until_idle()
        return estimate_seconds(run, "cpu", 0.15)

    tasks = len(inputs["y" if job == "solve" else "x"])
    return min((as_run(job, inputs, variant) for variant in variants(job, tasks)), key=seconds)


def variants(job: str, tasks: int) -> list[Variant]:
    """List the distinct ways to run a job on as many threads as torch has."""
    solvers = [numpy_jobs.by_cholesky]
    if job != "gram":
        solvers.append(numpy_jobs.by_batched_lu)
    found = [
        Variant(solver, workers, batch)
        for solver, workers in product(solvers, [1, min(tasks, torch.get_num_threads())])
        for batch in (1, -(-tasks // workers))
    ]
    return list(dict.fromkeys(found))


def as_run(job: str, inputs: Tensors, variant: Variant) -> Run:
    """Bind one variant to a job's inputs."""
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    per_task = {name: array for name, array in arrays.items() if name in PER_TASK}
    shared = {name: array for name, array in arrays.items() if name not in PER_TASK}
    if "draws" in shared:  # a user would keep them in this form, so joining them is not timed
        shared["columns"] = numpy_jobs.joined_columns(shared["draws"], shared["bias"])
    batches = _batches(per_task, variant.batch)
    function = getattr(numpy_jobs, job)
    if job != "gram":
        function = partial(function, variant.solver)
    pool = ThreadPoolExecutor(variant.workers)

    def over_batches(step: Callable[[Arrays], Results]) -> list[Results]:
        if variant.workers == 1:
            return list(map(step, batches))
        # NumPy's cosine has one thread, so only this way does it use every core.
        with LIBRARIES.limit(limits=1):
            return list(pool.map(step, batches))

    def run() -> tuple[torch.Tensor, ...]:
        results = over_batches(lambda batch: function(**batch, **shared))
        return tuple(torch.from_numpy(_joined(parts)) for parts in zip(*results, strict=True))

    return run


def _batches(arrays: Arrays, size: int) -> list[Arrays]:
    """Cut the arrays along their tasks."""
    tasks = len(next(iter(arrays.values())))
    return [
        {name: array[first : first + size] for name, array in arrays.items()}
        for first in range(0, tasks, size)
    ]


def _joined(parts: Results) -> ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)

"""Maximizing marginal likelihoods with ``gp_optimize``, against scikit-learn."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import fastvrf
from bench.harness import blas
from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import Row, against_target, by_case, table, times_as_fast
from fastvrf.covariances import Matern
from fastvrf.diagnostics.problems import RandomTensors

WIDTH = 8
RIVAL = "scikit-learn"


class Job(NamedTuple):
    """Tasks of n points, which we fit in one call or each in its own."""

    title: str
    n: int
    tasks: int
    compared: int  # the first so many, which the rival fits
    target: float

    @property
    def is_batch(self) -> bool:
        return self.tasks > self.compared


JOBS = {
    "30-points": Job("1,000 tasks of 30 points", 30, 1000, 100, 25),
    "100-points": Job("one task of 100", 100, 20, 20, 5),
    "300-points": Job("one task of 300", 300, 6, 6, 10),
}


def cases(options: Options) -> Iterator[Case]:
    blas.require_own_kernel(options)
    for name, job in JOBS.items():
        small = job._replace(n=10, tasks=2 + job.is_batch, compared=2)
        set_up = partial(_set_up, small if options.smoke else job)
        yield Case(f"gp-optimize {name}", ["fastvrf", RIVAL], set_up, most_turns=2)


def _set_up(job: Job) -> Prepare:
    """Make smooth functions of the first half of the columns, with some noise."""
    random = RandomTensors()
    x = torch.special.ndtr(random.normal(job.tasks, job.n, WIDTH).double())
    slopes = random.normal(job.tasks, WIDTH // 2, 1) * torch.tensor([[4.0], [3.0], [2.0], [1.0]])
    y = (x[..., : WIDTH // 2] @ slopes.double()).sin() + x[..., :1] ** 2
    y = y + 0.05 * random.normal(job.tasks, job.n, 1)
    y = (y - y.mean(1, keepdim=True)) / y.std(1, keepdim=True)

    def ours() -> list[float]:
        if job.is_batch:
            return _ours(x, y).tolist()
        return [float(_ours(*task)) for task in zip(x, y, strict=True)]

    def theirs() -> list[float]:
        from threadpoolctl import threadpool_limits

        # It warns of lengthscales at their bounds. It runs on one BLAS thread.
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
            return [_scikit_learn(x[index], y[index]) for index in range(job.compared)]

    def prepare(contender: str) -> Prepared:
        run = ours if contender == "fastvrf" else theirs
        found = run()
        return Prepared(run, {"tasks": len(found), "likelihood": np.mean(found[: job.compared])})

    return prepare


def _ours(x: Tensor, y: Tensor) -> Tensor:
    posterior = fastvrf.gp_optimize(1.0 * Matern(x.new_ones(WIDTH)), x, y, 0.1)
    assert posterior.converged.all()
    return posterior.log_marginal()


def _scikit_learn(x: Tensor, y: Tensor) -> float:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = 1.0 * kernels.Matern(np.ones(WIDTH), nu=2.5) + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel).fit(x.numpy(), y[:, 0].numpy())
    return model.log_marginal_likelihood_value_


def _compared(results: Results) -> Iterator[tuple[Job, Row, Row, float]]:
    """Yield each job that both ran, with their rows and our speed-up."""
    for name, found in by_case(results, "gp-optimize").items():
        if len(found) == 2:
            ours, theirs = found["fastvrf"], found[RIVAL]
            yield JOBS[name], ours, theirs, seconds_per_task(theirs) / seconds_per_task(ours)


def seconds_per_task(row: Row) -> float:
    """Return the time of one task, since the contenders fit different numbers of them."""
    return row["seconds"] / row["tasks"]


def tables(results: Results) -> list[str]:
    rows = []
    for job, ours, theirs, speed_up in _compared(results):
        times = [f"{1000 * seconds_per_task(row):.3g}" for row in (ours, theirs)]
        likelihoods = [f"{row['likelihood']:.2f}" for row in (ours, theirs)]
        rows.append([job.title, *times, times_as_fast(speed_up), *likelihoods])
    head = ["job", "ms a task", RIVAL, "speed-up", "mean log likelihood", RIVAL]
    return [table("Maximizing the marginal likelihood", head, rows)]


def targets(results: Results) -> Iterator[Target]:
    for job, ours, theirs, speed_up in _compared(results):
        yield f"hyperparameters of {job.title}", against_target(speed_up, job.target)
        gain = ours["likelihood"] - theirs["likelihood"]
        yield f"their log likelihood, less {RIVAL}'s", f"{gain:+.3f} (target 0)"


PART = Part(cases, tables, targets, cpu_only=True)

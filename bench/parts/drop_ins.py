"""The drop-ins for scikit-learn against their originals, in float64."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from bench.harness import blas
from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import against_target, by_case, milliseconds, ratio, table, times_as_fast
from fastvrf.diagnostics.answers import require_close

CONTENDERS = ORIGINAL, OURS = "scikit-learn", "fastvrf"
ROWS = (100, 1000, 3000)
WIDTH = 8
MOST_SEARCHED = 1000  # rows; the original's search takes over 10 s at 3,000
JOBS = {
    "ridge-fit": "`KernelRidge.fit`",
    "ridge-predict": "`KernelRidge.predict`",
    "sampler": "`RBFSampler.fit_transform`",
    "gp-fit": "`GaussianProcessRegressor.fit`, `optimizer=None`",
    "gp-search": "`GaussianProcessRegressor.fit`",
    "gp-predict": "`GaussianProcessRegressor.predict`",
    "gp-std": "`GaussianProcessRegressor.predict`, `return_std=True`",
}


def cases(options: Options) -> Iterator[Case]:
    blas.require_own_kernel(options)
    for job, n in itertools.product(JOBS, (30,) if options.smoke else ROWS):
        if job != "gp-search" or n <= MOST_SEARCHED:
            yield Case(f"drop-in {job} {n}", CONTENDERS, partial(_set_up, job, n), most_turns=3)


def _set_up(job: str, n: int) -> Prepare:
    from threadpoolctl import threadpool_limits

    threadpool_limits(torch.get_num_threads(), "blas")
    random = np.random.default_rng(0)
    x, query = random.normal(size=(2, n, WIDTH))
    y = np.sin(x[:, :3].sum(1) / 2) + 0.1 * random.normal(size=n)
    runs = {name: _run(job, _estimator(job, name), x, y, query) for name in CONTENDERS}
    answers = {}
    for name, run in runs.items():
        found = run()
        found = found.predict(query) if hasattr(found, "predict") else found
        answers[name] = torch.from_numpy(np.atleast_2d(found)).unbind()
    require_close(answers[OURS], answers[ORIGINAL], 1e-4 if job == "gp-search" else 1e-8)
    return lambda name: Prepared(runs[name], {"blas": blas.describe()} if name == ORIGINAL else {})


def _estimator(job: str, contender: str) -> Any:
    from sklearn import gaussian_process, kernel_approximation, kernel_ridge
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    from fastvrf import estimators

    is_ours = contender == OURS
    if job.startswith("ridge"):
        return (estimators if is_ours else kernel_ridge).KernelRidge(0.01, kernel="rbf")
    if job == "sampler":
        kind = (estimators if is_ours else kernel_approximation).RBFSampler
        return kind(gamma=1 / WIDTH, n_components=500, random_state=0)
    kind = (estimators if is_ours else gaussian_process).GaussianProcessRegressor
    optimizer = "fmin_l_bfgs_b" if job == "gp-search" else None
    return kind(1.0 * RBF(3.0) + WhiteKernel(0.1), optimizer=optimizer)


def _run(
    job: str, estimator: Any, x: np.ndarray, y: np.ndarray, query: np.ndarray
) -> Callable[[], Any]:
    if job == "sampler":
        return partial(estimator.fit_transform, x)
    if job.endswith(("fit", "search")):
        return partial(estimator.fit, x, y)
    keywords = {"return_std": True} if job == "gp-std" else {}
    return partial(estimator.fit(x, y).predict, query, **keywords)


def tables(results: Results) -> list[str]:
    rows = []
    for name, found in by_case(results, "drop-in").items():
        job, n = name.split()
        times = [milliseconds(found.get(contender)) for contender in CONTENDERS]
        rows.append([JOBS[job], f"{int(n):,}", *times, times_as_fast(ratio(found, ORIGINAL))])
    return [table("Milliseconds", ["call", "rows", *CONTENDERS, "speed-up"], rows)]


def targets(results: Results) -> Iterator[Target]:
    ratios = [ratio(found, ORIGINAL) for found in by_case(results, "drop-in").values()]
    if known := [each for each in ratios if each]:
        yield "the drop-ins' least speed-up", against_target(min(known), 1, all(ratios))


PART = Part(cases, tables, targets, cpu_only=True)

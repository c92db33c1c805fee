"""Bayesian optimization of Hartmann6 by LogEI, on our ``SingleTaskGP`` and on BoTorch's."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import against_target, by_case, table
from fastvrf.diagnostics.answers import require_close

WIDTH = 6
RESTARTS = 10
RAW_SAMPLES = 512
CONTENDERS = ("fastvrf", "BoTorch")

Fit = Callable[[Tensor, Tensor], Any]


class Loop(NamedTuple):
    """It starts from Sobol points, and adds one point at each step."""

    points: int
    steps: int
    seeds: Sequence[int]


LOOPS = {"14-to-50": Loop(14, 36, range(10)), "1000": Loop(1000, 1, range(2))}
SPEED_UPS = {"14-to-50": 3, "1000": 10}
WARM_UP = Loop(14, 1, (100, 101))


def cases(options: Options) -> Iterator[Case]:
    for name, loop in LOOPS.items():
        set_up = partial(_set_up, WARM_UP if options.smoke else loop)
        yield Case(f"botorch-loop {name}", CONTENDERS, set_up, measures_itself=True)


def fit_ours(x: Tensor, y: Tensor) -> Any:
    from fastvrf.botorch import SingleTaskGP

    return SingleTaskGP(x, y)


def fit_original(x: Tensor, y: Tensor) -> Any:
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    model = SingleTaskGP(x, y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def _set_up(loop: Loop) -> Prepare:
    fits = dict(zip(CONTENDERS, (fit_ours, fit_original), strict=True))
    x, query = _sobol(80, seed=100)[:, :2].chunk(2)
    y = (4 * x).sin().sum(1, keepdim=True)
    ours, original = (fit(x, y).posterior(query).mean.detach() for fit in fits.values())
    require_close([ours], [original], 1e-2)

    def prepare(contender: str) -> Prepared:
        _figures(fits[contender], WARM_UP)
        return Prepared(partial(_figures, fits[contender], loop))

    return prepare


def _sobol(points: int, seed: int) -> Tensor:
    engine = torch.quasirandom.SobolEngine(WIDTH, scramble=True, seed=seed)
    return engine.draw(points, dtype=torch.float64)


def _figures(fit: Fit, loop: Loop) -> dict[str, Any]:
    """Run the loop from each seed. Times are those of a mean step."""
    runs = [run_loop(fit, loop, seed) for seed in loop.seeds]
    fitting, choosing, regrets = zip(*runs, strict=True)
    return {
        "fit_seconds": statistics.mean(fitting) / loop.steps,
        "acquisition_seconds": statistics.mean(choosing) / loop.steps,
        "regret": statistics.mean(regrets),
        "regret_error": statistics.stdev(regrets) / len(regrets) ** 0.5,
    }


def run_loop(fit: Fit, loop: Loop, seed: int) -> tuple[float, float, float]:
    """Return the seconds of fitting and of choosing points, and the regret at the end."""
    from botorch.acquisition import LogExpectedImprovement
    from botorch.optim import optimize_acqf
    from botorch.test_functions import Hartmann

    function = Hartmann(WIDTH, negate=True)
    x = _sobol(loop.points, seed)
    fitting = 0.0
    choosing = 0.0
    for step in range(loop.steps):
        y = function(x)[:, None]
        start = time.perf_counter()
        model = fit(x, y)
        fitted = time.perf_counter()
        torch.manual_seed(1000 * seed + step)  # both models get the same raw samples
        acquisition = LogExpectedImprovement(model, y.max())
        point, _ = optimize_acqf(acquisition, function.bounds, 1, RESTARTS, RAW_SAMPLES)
        fitting += fitted - start
        choosing += time.perf_counter() - fitted
        x = torch.cat([x, point])
    return fitting, choosing, function.optimal_value - float(function(x).max())


def _step_seconds(row: dict[str, Any]) -> float:
    return row["fit_seconds"] + row["acquisition_seconds"]


def _regret(row: dict[str, Any]) -> str:
    return f"{row['regret']:.2f} ± {row['regret_error']:.2f}"


def tables(results: Results) -> list[str]:
    rows = []
    for name, found in by_case(results, "botorch-loop").items():
        for contender, row in found.items():
            seconds = (row["fit_seconds"], row["acquisition_seconds"], _step_seconds(row))
            times = [f"{1000 * each:,.0f}" for each in seconds]
            regret = _regret(row) if LOOPS[name].steps > 1 else ""
            rows.append([name.replace("-", " "), contender, *times, regret])
    head = ["points", "model", "fit", "acquisition", "step", "regret"]
    return [table("Milliseconds of a step, and the regret at the end", head, rows)]


def targets(results: Results) -> Iterator[Target]:
    for name, found in by_case(results, "botorch-loop").items():
        if set(found) != set(CONTENDERS):
            continue
        ours, original = (found[contender] for contender in CONTENDERS)
        subject = f"a LogEI loop at {name.replace('-', ' ')} points"
        speed_up = _step_seconds(original) / _step_seconds(ours)
        yield f"{subject}, over BoTorch", against_target(speed_up, SPEED_UPS[name])
        if LOOPS[name].steps > 1:
            verdict = "target" if ours["regret"] <= original["regret"] else "**misses**"
            yield f"{subject}: regret", f"{_regret(ours)} ({verdict} {_regret(original)})"


PART = Part(cases, tables, targets, cpu_only=True)

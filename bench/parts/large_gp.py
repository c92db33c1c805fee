"""Exact Gaussian processes by conjugate gradients: on whole UCI sets, and as the rows grow."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastvrf
from bench import uci
from bench.harness.case import Case, Part, Prepare, Prepared, Target, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import against_target, by_case, memory_against_limit, table
from fastvrf._accuracy import rms
from fastvrf.covariances import Matern
from fastvrf.diagnostics.memory import peak_memory
from fastvrf.diagnostics.problems import RandomTensors
from fastvrf.diagnostics.timer import time_once

SMOOTHNESS = {"kin40k": 2.5, "protein": 0.5, "pol": 1.5}  # of each set's Matérn kernel function
RACED = ("kin40k", "protein")
PLAIN, GPYTORCH = "tiles of `gram`, Nyström", "GPyTorch with KeOps"
SPEED_UPS = {PLAIN: 1.8, GPYTORCH: 10}
ROWS = (20_000, 200_000)
MOST_MEBIBYTES = {"kin40k": 700, "protein": 700, "200000": 2048}
TOLERANCE = 1e-3
TUNING_ROWS = 2000
QUERIES = 64  # whose variances are compared


class Problem(NamedTuple):
    """Regression with a Matérn kernel function of scale 1 and lengthscale 1."""

    nu: float
    x: Tensor
    y: Tensor
    noise: float
    query: Tensor
    truth: Tensor


Solve = Callable[[float, Tensor, Tensor, float, float], tuple[Tensor, int]]


def cases(options: Options) -> Iterator[Case]:
    data = uci.folder_with(options, "large-gp", *SMOOTHNESS)
    shrink = 200 if options.smoke else 1
    has_keops = importlib.util.find_spec("pykeops") is not None and not options.smoke
    contenders = ["fastvrf", PLAIN, GPYTORCH] if has_keops else ["fastvrf", PLAIN]
    for name in RACED:
        set_up = partial(_race, partial(_real, data, name, shrink))
        yield Case(f"large-gp {name}", contenders, set_up, measures_itself=True)
    for rows in ROWS:
        set_up = partial(_race, partial(_generated, rows // shrink))
        yield Case(f"large-gp {rows}", ["fastvrf"], set_up, measures_itself=True)
    for name in SMOOTHNESS:
        set_up = partial(timing_only, {"fastvrf": partial(_variances, data, name, shrink)})
        yield Case(f"large-gp-variances {name}", ["fastvrf"], set_up, measures_itself=True)


@functools.cache
def _real(data: Path, name: str, shrink: int) -> Problem:
    """Standardize and shuffle a set, and tune the kernel function on some training rows."""
    train, test = map(torch.from_numpy, uci.first_split(data, name))
    train, test = (((rows - train.mean(0)) / train.std(0)).float() for rows in (train, test))
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
    x, y = train[order[: len(train) // shrink]].split(train.shape[1] - 1, 1)
    logs = torch.tensor([1.0] * x.shape[1] + [0.0, -3.0], requires_grad=True)
    optimizer = torch.optim.Adam([logs], 0.15)
    for _ in range(40):
        lengthscale, scale, noise = logs.exp().split([x.shape[1], 1, 1])
        covariance = scale[0] * Matern(lengthscale, nu=SMOOTHNESS[name])
        optimizer.zero_grad()
        (
            -fastvrf.gp_log_marginal(covariance, x[:TUNING_ROWS], y[:TUNING_ROWS], noise[0])
        ).backward()
        optimizer.step()
    lengthscale, scale, noise = logs.detach().exp().split([x.shape[1], 1, 1])
    query, truth = test.split(x.shape[1], 1)
    ratio = float(noise / scale)
    return Problem(SMOOTHNESS[name], x / lengthscale, y.clone(), ratio, query / lengthscale, truth)


def _generated(rows: int) -> Problem:
    """Make a sum of sines of 8 normal columns, with a noise of 0.1."""
    random = RandomTensors()
    directions = random.normal(8, 16)
    x, query = random.normal(rows, 8) / 3, random.normal(1000, 8) / 3
    clean, truth = ((points @ directions).sin().sum(1, keepdim=True) / 3 for points in (x, query))
    return Problem(2.5, x, clean + 0.1 * random.normal(rows, 1), 0.01, query, truth)


def _ours(nu: float, x: Tensor, y: Tensor, noise: float, tolerance: float) -> tuple[Tensor, int]:
    posterior = fastvrf.gp_fit(Matern(1.0, nu=nu), x, y, noise, solver="cg", tolerance=tolerance)
    return posterior._alpha, int(posterior.iterations)


def _race(make: Callable[[], Problem]) -> Prepare:
    from bench.rivals import iterative_gp

    solvers = {"fastvrf": _ours, PLAIN: iterative_gp.plain, GPYTORCH: iterative_gp.gpytorch_keops}
    problem = make()

    def prepare(contender: str) -> Prepared:
        solve = solvers[contender]
        solve(problem.nu, problem.x[:3000], problem.y[:3000], 1.0, 0.1)  # KeOps compiles here
        return Prepared(partial(_figures, solve, problem))

    return prepare


def _figures(solve: Solve, problem: Problem) -> dict[str, Any]:
    """Time one solve, and judge its solution in float64."""
    nu, x, y, noise, query, truth = problem
    found: dict[str, Any] = {}

    def run() -> None:
        alpha, found["iterations"] = solve(nu, x, y, noise, TOLERANCE)
        found["alpha"] = alpha.double()

    found["memory"] = peak_memory(lambda: found.update(fit_seconds=time_once(run, "cpu")), "cpu")
    alpha = found.pop("alpha")
    times = partial(fastvrf.gram_matmul, Matern(1.0, nu=nu), values=alpha)
    residual = rms(y - times(x.double()) - noise * alpha) / rms(y)
    assert solve is not _ours or residual <= TOLERANCE
    error = rms(times(query.double(), x2=x.double()) - truth)
    return found | {"rows": len(x), "residual": float(residual), "rmse": float(error)}


def _variances(data: Path, name: str, shrink: int) -> dict[str, Any]:
    """Compare the default standard deviations with those that are solved for."""
    nu, x, y, noise, query, _ = _real(data, name, shrink)
    posterior = fastvrf.gp_fit(Matern(1.0, nu=nu), x, y, noise, solver="cg")
    found = {}

    def predict(variance: str) -> None:
        found[variance] = posterior.predict(query[:QUERIES], variance).variance

    seconds = {key: time_once(partial(predict, key), "cpu") for key in ("diagonal", "full")}
    excess = (found["diagonal"] / found["full"].diagonal()).sqrt() - 1
    return seconds | {"median": float(excess.median()), "largest": float(excess.max())}


def tables(results: Results) -> list[str]:
    solves = []
    for name, found in by_case(results, "large-gp").items():
        for contender, row in found.items():
            cells = [name if name in RACED else "generated", f"{row['rows']:,}", contender]
            cells += [f"{row['fit_seconds']:.1f}", f"{(row['memory'] or 0) / 2**20:,.0f}"]
            solves.append(
                [*cells, f"{row['iterations']}", f"{row['residual']:.1e}", f"{row['rmse']:.4f}"]
            )
    spreads = []
    for name, found in by_case(results, "large-gp-variances").items():
        row = found["fastvrf"]
        times = [f"{1000 * row[key] / QUERIES:,.0f}" for key in ("diagonal", "full")]
        spreads.append([name, f"{row['median']:.1%}", f"{row['largest']:.1%}", *times])
    of_solves = ["set", "rows", "by", "seconds", "peak MiB", "iterations", "residual", "RMSE"]
    of_spreads = ["set", "median excess", "largest", "ms a query", 'with `"full"`']
    return [table("Solves", of_solves, solves), table("Standard deviations", of_spreads, spreads)]


def targets(results: Results) -> Iterator[Target]:
    for name, found in by_case(results, "large-gp-variances").items():
        largest = found["fastvrf"]["largest"]
        verdict = "target" if largest <= 0.1 else "**misses**"
        yield (
            f"the largest excess of a standard deviation on {name}",
            f"{largest:.1%} ({verdict} 10%)",
        )
    sizes = by_case(results, "large-gp")
    memory = [sizes.get(str(rows), {}).get("fastvrf", {}).get("memory") for rows in ROWS]
    if all(memory):
        growth = memory[1] / memory[0]
        verdict = "target" if growth <= ROWS[1] / ROWS[0] else "**misses**"
        yield "the memory of ten times the rows", f"{growth:.1f}× ({verdict} 10)"
    for name, found in by_case(results, "large-gp").items():
        if (ours := found.get("fastvrf")) is None:
            continue
        for rival in [rival for rival in SPEED_UPS if rival in found]:
            speed_up = found[rival]["fit_seconds"] / ours["fit_seconds"]
            yield f"solving {name}, over {rival}", against_target(speed_up, SPEED_UPS[rival])
        if name in MOST_MEBIBYTES:
            yield f"solving {name}: memory", memory_against_limit(ours, MOST_MEBIBYTES[name])


PART = Part(cases, tables, targets, cpu_only=True)

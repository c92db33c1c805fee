"""The two solvers of ``gp_fit`` against each other, over points, widths and outputs."""

import itertools
from collections.abc import Iterator
from functools import partial

import fastvrf
from bench.harness.case import Case, Part, Prepare, Prepared
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import by_case, mebibytes, table
from fastvrf.covariances import Matern
from fastvrf.diagnostics.answers import require_close
from fastvrf.diagnostics.problems import RandomTensors

POINTS = (2000, 8000, 16_000)
WIDTHS = (8, 256)
OUTPUTS = (1, 100)
SOLVERS = {"Cholesky": "cholesky", "fastvrf": "cg"}  # by contender
NOISE = 0.01


def cases(options: Options) -> Iterator[Case]:
    for n, d, outputs in itertools.product(POINTS, WIDTHS, OUTPUTS):
        set_up = partial(_set_up, n // 100 if options.smoke else n, d, outputs)
        yield Case(f"gp-solvers {n}x{d}x{outputs}", list(SOLVERS), set_up, most_turns=1)


def _set_up(n: int, d: int, outputs: int) -> Prepare:
    random = RandomTensors()
    x = random.points(n, d)
    y = (x @ random.normal(d, outputs)).sin() + NOISE**0.5 * random.normal(n, outputs)
    fit = partial(fastvrf.gp_fit, Matern(1.0), x, y, NOISE)
    means = {
        name: fit(solver=solver).predict(x[:200], None).mean for name, solver in SOLVERS.items()
    }
    require_close([means["fastvrf"]], [means["Cholesky"]], 2e-3)
    return lambda contender: Prepared(partial(fit, solver=SOLVERS[contender]))


def tables(results: Results) -> list[str]:
    rows = []
    for name, found in by_case(results, "gp-solvers").items():
        if set(found) == set(SOLVERS):
            sizes = [f"{int(size):,}" for size in name.split("x")]
            seconds = [f"{found[solver]['seconds']:.2g}" for solver in SOLVERS]
            rows.append([*sizes, *seconds, *(mebibytes(found[solver]) for solver in SOLVERS)])
    head = ["n", "d", "C", "Cholesky, s", "cg, s", "Cholesky, MiB", "cg, MiB"]
    return [table("The time and memory of a fit", head, rows)]


PART = Part(cases, tables, cpu_only=True)

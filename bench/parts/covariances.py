"""Exact grams and Gaussian processes, against plain torch and GPyTorch."""

from collections.abc import Iterator
from functools import partial

import pytest

import fastvrf
from bench import exact
from bench.exact import ExactCell
from bench.harness.case import Case, Part, Prepare, Prepared, Target
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import (
    against_target,
    by_case,
    contenders_of,
    device_times,
    mebibytes,
    milliseconds,
    ratio,
    table,
    times_as_fast,
)
from fastvrf.diagnostics.answers import require_accurate, require_close
from fastvrf.diagnostics.problems import in_float64

GPYTORCH = {"GPyTorch per class": "per_class", "GPyTorch batched": "batched"}
PAGE = 4096  # the least memory that can be measured
MARGINALS = [cell for cell in exact.CELLS if cell.job == "marginal"]
TARGETS = [  # a cell, a rival, a figure, and how many times ours the rival's should be
    *((cell, "GPyTorch per class", "seconds", 5) for cell in MARGINALS),
    *((cell, "GPyTorch batched", "seconds", 1.5) for cell in MARGINALS),
    (exact.MIXTURE, "plain", "seconds", 5),
    (exact.MIXTURE, "plain", "memory", 10),
    *((cell, "plain", "seconds", 1) for cell in exact.CELLS),
]


def cases(options: Options) -> Iterator[Case]:
    for cell in exact.SMOKE if options.smoke else exact.CELLS:
        contenders = ["fastvrf", "plain"]
        if cell.job == "marginal":
            contenders += GPYTORCH
        yield Case(f"exact {cell}", contenders, partial(_set_up, cell, options))


def _set_up(cell: ExactCell, options: Options) -> Prepare:
    inputs = exact.inputs(cell, options.device)
    singles = exact.ours(cell, inputs, fastvrf.reference)()
    truths = exact.ours(cell, in_float64(inputs), fastvrf.reference)()

    def prepare(contender: str) -> Prepared:
        if contender in GPYTORCH:
            options.skip_if_late()
            make_run = getattr(
                pytest.importorskip("bench.rivals.exact_gpytorch"), GPYTORCH[contender]
            )
        else:
            make_run = exact.ours if contender == "fastvrf" else exact.plain
        run = make_run(cell, inputs)
        for answer, single, truth in zip(run(), singles, truths, strict=True):
            if contender == "fastvrf" and truth.numel() >= 16:  # the rule is not for single numbers
                require_accurate([answer], [single], [truth])
            else:
                require_close([answer], [truth])
        return Prepared(run)

    return prepare


def tables(results: Results) -> list[str]:
    timed = by_case(results, "exact")
    names = contenders_of(timed)
    rows = []
    for cell in [*exact.CELLS, *exact.SMOKE]:
        found = timed.get(str(cell), {})
        if speed_up := ratio(found, "plain"):
            times = [milliseconds(found.get(name)) for name in names]
            memory = [mebibytes(found[name], 1) for name in ("fastvrf", "plain")]
            rows.append([*cell.in_words(), *times, times_as_fast(speed_up), *memory])
    head = ["job", "kernel", "sizes", *names, "over plain", "MiB, fastvrf", "MiB, plain"]
    return [
        table("Milliseconds and peak memory", head, rows),
        device_times("Exact kernel functions", results, "exact"),
    ]


def targets(results: Results) -> Iterator[Target]:
    timed = by_case(results, "exact")
    for cell, rival, figure, target in TARGETS:
        found = timed.get(str(cell), {})
        ours = found.get("fastvrf", {}).get(figure)
        if ours is None:
            continue
        measured = "not run"
        if rival in found:
            measured = against_target(found[rival][figure] / (ours or PAGE), target)
        yield f"{cell}, {figure} of {rival}", measured


PART = Part(cases, tables, targets)

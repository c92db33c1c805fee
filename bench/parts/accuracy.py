"""The error of each job on each workload. ``docs/numerics.md`` has the worst of each job."""

from collections.abc import Iterator
from functools import partial

from bench import workloads
from bench.harness.case import Case, Part, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import by_case, table
from fastvrf._accuracy import error_ratio
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.answers import relative_error
from fastvrf.diagnostics.problems import Cell, in_float64, job_inputs


def cases(options: Options) -> Iterator[Case]:
    for cell in workloads.cells(options.device, options.smoke):
        if cell.in_mean:
            set_up = partial(timing_only, {"fastvrf": partial(_errors, cell, options.device)})
            yield Case(f"accuracy {cell}", ["fastvrf"], set_up, measures_itself=True)


def _errors(cell: Cell, device: str) -> dict[str, float]:
    """Measure the one of a cell's value and gradients that comes nearest to breaking the rule."""
    inputs = job_inputs(cell, device)
    results = zip(
        jobs.ours(cell.job, inputs)(),
        jobs.plain(cell.job, inputs)(),
        jobs.plain(cell.job, in_float64(inputs))(),
        strict=True,
    )
    ours, plain, truth = max(results, key=lambda three: error_ratio(*three))
    return {
        "error": relative_error(ours, truth),
        "plain_error": relative_error(plain, truth),
        "share": error_ratio(ours, plain, truth),
    }


def tables(results: Results) -> list[str]:
    rows = [
        [case, f"{row['error']:.1e}", f"{row['plain_error']:.1e}", f"{row['share']:.2f}"]
        for case, found in by_case(results, "accuracy").items()
        for row in found.values()
    ]
    head = ["case", "fastvrf", "plain PyTorch", "share of the limit"]
    return [table("Relative errors", head, rows)]


PART = Part(cases, tables, in_manual=False)

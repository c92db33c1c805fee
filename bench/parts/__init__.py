"""What is timed: a file for each choice of ``--parts``, with its cases, tables and targets.

To add one, write a ``Part`` and enter it here. A rival's library is imported only as a case is
set up, so that the other parts run without it.
"""

from collections.abc import Sequence

from bench.harness.case import Case
from bench.harness.options import DEFAULT_PARTS, Options
from bench.parts import (
    accuracy,
    botorch_loop,
    covariances,
    drop_ins,
    fast_error,
    fit_once,
    gp_optimize,
    gp_solvers,
    gram_error,
    gram_matmul,
    hadamard,
    jobs,
    large_gp,
    large_stream,
    many_rows,
    operators,
    read_table,
    scaling,
    shapes,
    torch_backend,
    vmap,
    whole_jobs,
)

PARTS = {
    "jobs": jobs.PART,
    "operators": operators.PART,
    "scaling": scaling.PART,
    "covariances": covariances.PART,
    "accuracy": accuracy.PART,
    "common-shapes": shapes.COMMON_PART,
    "random-shapes": shapes.RANDOM_PART,
    "hadamard": hadamard.PART,
    "gram-error": gram_error.PART,
    "fast-error": fast_error.PART,
    "fit-once": fit_once.PART,
    "gram-matmul": gram_matmul.PART,
    "large-stream": large_stream.PART,
    "gp-optimize": gp_optimize.PART,
    "gp-solvers": gp_solvers.PART,
    "large-gp": large_gp.PART,
    "botorch-loop": botorch_loop.PART,
    "many-rows": many_rows.PART,
    "drop-ins": drop_ins.PART,
    "whole-jobs": whole_jobs.PART,
    "read-table": read_table.PART,
    "torch-backend": torch_backend.PART,
    "vmap": vmap.PART,
}


def cases_of(parts: Sequence[str], options: Options) -> list[Case]:
    """List the cases of these parts. Raise a ValueError if one cannot run with these options."""
    for name in parts:
        if PARTS[name].cpu_only and options.device != "cpu":
            raise ValueError(f"--device is {options.device}; the part {name} needs cpu")
    return [case for name in parts for case in PARTS[name].cases(options)]


def results_name(device: str, parts: Sequence[str]) -> str:
    """Name these parts' file in ``bench/results/``, which is also their mark in the manual."""
    return device if parts[0] in DEFAULT_PARTS else f"{device}-{parts[0]}"

"""Gram, predict, train and solve on every workload, against every rival."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

import pytest

from bench import workloads
from bench.harness.case import Case, Part, Prepare, Prepared
from bench.harness.options import Options
from bench.parts.jobs import chart, tables, targets
from bench.parts.jobs.contenders import CONTENDERS, Problem
from bench.rivals.tuned import tf32
from fastvrf.diagnostics.answers import WrongAnswerError
from fastvrf.diagnostics.problems import Cell


def cases(options: Options) -> Iterator[Case]:
    for cell in workloads.cells(options.device, options.smoke):
        yield Case(f"job {cell}", list(CONTENDERS), partial(_set_up, cell, options), _arithmetic)


def _arithmetic(name: str) -> AbstractContextManager[None]:
    """Allow TF32 for the contenders that take it."""
    return tf32(CONTENDERS[name].tf32)


def _set_up(cell: Cell, options: Options) -> Prepare:
    with tf32(False):  # the inputs of a solve come from a product
        problem = Problem(cell, options.device, "aot_eager" if options.smoke else "inductor")

    def prepare(name: str) -> Prepared:
        contender = CONTENDERS[name]
        if reason := contender.declines(cell, options.device):
            pytest.skip(reason)
        if contender.slow_to_start:
            options.skip_if_late()
        try:
            run, error = problem.checked(contender)
        except ModuleNotFoundError as missing:
            if contender.is_ours:
                raise
            pytest.skip(str(missing))
        except WrongAnswerError as wrong:
            if contender.is_ours or contender.precision == "full":
                raise
            pytest.skip(str(wrong))  # a rival in fewer bits may be unable to do the job
        return Prepared(run, {"error": error})

    return prepare


PART = Part(cases, tables.tables, targets.targets, chart.draw)

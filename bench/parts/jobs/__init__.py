"""Gram, predict, train and solve on every workload, against every rival."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

import pytest
import torch

from bench import workloads
from bench.harness import blas, machine
from bench.harness.case import Case, Part, Prepare, Prepared
from bench.harness.options import Options
from bench.harness.result_files import EMULATED
from bench.parts.jobs import chart, tables, targets
from bench.parts.jobs.contenders import CONTENDERS, Problem
from bench.rivals.tuned import tf32
from fastvrf.diagnostics.answers import WrongAnswerError
from fastvrf.diagnostics.problems import Cell

LONGEST_EMULATION = 1  # the seconds of one call


def cases(options: Options) -> Iterator[Case]:
    blas.require_own_kernel(options)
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
        if contender.bfloat16 and options.device == "cpu" and _is_slowly_emulated(cell):
            pytest.skip(EMULATED)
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
        figures = {"blas": blas.describe()} if contender.on_blas else {}
        return Prepared(run, {"error": error} | figures)

    return prepare


def _is_slowly_emulated(cell: Cell) -> bool:
    """Say whether a cell would take long in bfloat16, and could only lose to float32."""
    rate = machine.product_rate(torch.bfloat16)
    is_emulated = rate < machine.product_rate(torch.float32) / 2
    return is_emulated and cell.operations() / rate > LONGEST_EMULATION


PART = Part(cases, tables.tables, targets.targets, chart.draw)

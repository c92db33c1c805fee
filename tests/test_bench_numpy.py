"""Every variant of the NumPy rival does the job, and no thread spins into another's turn."""

from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("scipy")
pytest.importorskip("threadpoolctl")

from bench.harness import machine
from bench.rivals import numpy_tuned
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.answers import require_close
from fastvrf.diagnostics.problems import Cell, Workload, in_float64, job_inputs

TINY = Workload("tiny", 3, 6, 4, 8, 32, 2)


@pytest.mark.parametrize("job", jobs.TITLES)
def test_every_variant_gives_the_values_and_gradients(job, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    inputs = job_inputs(Cell(job, TINY), "cpu")
    truth = jobs.plain(job, in_float64(inputs))()
    variants = numpy_tuned.variants(job, TINY.tasks)
    assert {variant[1:] for variant in variants} == {(1, 1), (1, 3), (2, 1), (2, 2)}
    for variant in variants:  # on the same inputs, so none may overwrite them
        answer = numpy_tuned.as_run(job, inputs, variant)()
        assert [(a.shape, a.dtype) for a in answer] == [(t.shape, torch.float32) for t in truth]
        require_close(answer, truth, 1e-5)


def test_the_fastest_variant_is_taken(monkeypatch):
    variants = numpy_tuned.variants("solve", TINY.tasks)
    monkeypatch.setattr(numpy_tuned, "as_run", lambda job, inputs, variant: variant)
    monkeypatch.setattr(numpy_tuned, "estimate_seconds", lambda run, *_: 1 + (run != variants[2]))
    assert numpy_tuned.fastest("solve", job_inputs(Cell("solve", TINY), "cpu")) == variants[2]


def test_a_turn_waits_for_threads_that_spin(monkeypatch):
    busy_naps = 3
    naps = []
    clock = SimpleNamespace(sleep=naps.append, process_time=lambda: sum(naps[:busy_naps]))
    monkeypatch.setattr(machine, "time", clock)
    machine.wait_until_idle()
    assert len(naps) == busy_naps + 1

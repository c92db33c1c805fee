"""The self-test's problem is small, reaches the call's kernels, and leaves its tensors alone."""

from functools import partial

import pytest
import torch

from fastvrf.backends.cuda.self_test import check, small_problems
from fastvrf.backends.cuda.self_test.launches import survey
from fastvrf.backends.cuda.self_test.values import away_from_zero_phase, random_values
from fastvrf.engine import autograd
from fastvrf.engine.operator import OPERATORS
from fastvrf.engine.options import Options
from fastvrf.engine.passes import Pass
from tests.ops.problems import Sizes, call, evaluate, problem
from tests.triton_kernels.self_testing import CPU, SIZES, USUAL_SIZES


def test_the_problem_that_is_judged_is_small(start, checks):
    start()
    call("rff_features", problem("rff_features", SIZES._replace(tasks=(), D=400)))
    assert checks[0].build()[0].layout.sizes["D"] == 128  # two tiles


@pytest.mark.parametrize(
    "sizes",
    [Sizes((600,), 25, 75, 256, 512, 5), Sizes((4,), 100, 300, 256, 65536, 20)],
    ids=["many tasks", "many bases"],
)
def test_a_large_call_shrinks_and_keeps_its_loops(start, monkeypatch, sizes):
    monkeypatch.setattr(small_problems, "SIZES", USUAL_SIZES)
    backend, operator = start(132), OPERATORS["rff_krr"]
    (tasks,), n, m, d, bases, outputs, _ = sizes
    shapes = {"x": (tasks, n, d), "y": (tasks, n, outputs), "query": (tasks, m, d)}
    shapes |= {"omega": (bases, d), "bias": (bases,), "ridge": ()}
    tensors = {name: torch.empty(shape) for name, shape in shapes.items()}
    options, layout = Options(backend="cuda"), autograd.layout_of(tensors, ())
    job = Pass(operator, options, layout, operator.public)
    found = survey(partial(job.run_steps, backend), tensors)
    assert set(found) > set(found.values())  # some counts are over 1
    small = small_problems.SmallProblem(backend, job, tensors)
    small.shrink(set(found), set(found.values()))
    job, work, tensors = small.build()
    assert set(survey(work, tensors)) >= set(found)
    assert sum(tensor.numel() for tensor in tensors.values()) < 2_000_000  # D passes 8,192


@pytest.mark.parametrize("name", ["rff_gram", pytest.param("rff_krr", marks=pytest.mark.full)])
def test_a_small_workspace_leaves_the_problem_few_launches(start, monkeypatch, name):
    def plan(small, known, wanted, binaries):
        small.shrink(wanted, binaries)
        found = survey(*small.build()[1:])
        assert wanted <= found.keys()
        counts.append(found.launches)
        known.store(right=found)

    monkeypatch.setattr(small_problems, "SIZES", USUAL_SIZES)
    monkeypatch.setattr(check, "_judge", plan)
    counts, start().workspace = [], 1 << 12
    evaluate(name, problem(name, Sizes((1,), n=4, m=4, d=9, D=70)))
    assert len(counts) == 2
    assert max(counts) <= small_problems.FEW_LAUNCHES


def test_the_search_for_a_problem_borrows_memory_and_writes_none(start):
    backend, operator, tensors = start(), OPERATORS["rff_gram"], problem("rff_gram", SIZES)
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    options, layout = Options(backend="cuda"), autograd.layout_of(tensors, ())
    job = Pass(operator, options, layout, operator.public)
    small = small_problems.SmallProblem(backend, job, tensors)
    for borrow in False, True:
        assert (small.build(borrow)[2]["x"].data_ptr() == tensors["x"].data_ptr()) == borrow
    check.run_self_test(backend, backend.self_test_results(CPU), job, tensors)
    assert all(map(torch.equal, tensors.values(), before.values()))


def test_no_phase_of_a_relus_test_problem_is_near_zero():
    generator, shapes = torch.Generator().manual_seed(0), {"x": (500, 8), "omega": (4000, 8)}
    t = {
        name: away_from_zero_phase(name, random_values(name, shape, generator))
        for name, shape in (shapes | {"bias": (4000,), "mean": (8,), "std": (8,)}).items()
    }
    phases = t["x"] @ (t["mean"] + t["std"] * t["omega"]).T + t["bias"]
    assert phases.abs().min() > 0.5
    assert 0.4 < (phases > 0).double().mean() < 0.6

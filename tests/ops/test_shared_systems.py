"""Threads that outnumber the tasks share each system."""

import math

import pytest
import torch

import fastvrf
from tests.ops.problems import Sizes, assert_accurate, assert_same, every_dtype, problem, ragged

every_count = pytest.mark.parametrize("count", [2, 3, 8])


@every_count
@every_dtype
@pytest.mark.parametrize(
    "sizes", [Sizes((), 451, C=70), Sizes((1,), 1061, C=3)], ids=["narrow panels", "wide panels"]
)
def test_values_and_gradients(cpu, threads, count, dtype, sizes):
    threads(count)
    assert_accurate(
        "krr_solve_ex", cpu, lambda s: ragged(problem("krr_solve_ex", sizes, dtype, seed=s))
    )


@every_count
def test_the_same_bits_whichever_thread_is_first(cpu, threads, count):
    threads(count)
    tensors = problem("krr_solve", Sizes((), 800, C=40))
    first = fastvrf.krr_solve(**tensors)
    assert all(torch.equal(fastvrf.krr_solve(**tensors), first) for _ in range(10))


@every_count
@pytest.mark.parametrize("pivot", [1, 400, 800])
def test_a_failure_stops_every_thread_and_jitter_mends_it(cpu, threads, count, pivot):
    threads(count)
    gram, y = torch.eye(800).double().repeat(2, 1, 1), torch.randn(2, 800, 3).double()
    gram[0, pivot - 1, pivot - 1] = gram[0, -1, -1] = -0.005
    failed = fastvrf.krr_solve_ex(gram, y, 0.0)
    assert failed.info.tolist() == [pivot, 0]
    assert failed.alpha[0].isnan().all()
    assert math.isnan(failed.logdet[0])
    assert_same(failed.alpha[1], y[1])
    mended = fastvrf.krr_solve_ex(gram, y, 0.0, jitter=1e-4)
    assert_same(mended, fastvrf.reference.krr_solve_ex(gram, y, 0.0, jitter=1e-4))
    assert mended.info.tolist() == [0, 0]

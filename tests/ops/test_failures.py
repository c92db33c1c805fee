"""Ragged batches, and tasks that cannot be factored."""

import math

import pytest
import torch

import fastvrf
from tests.ops.problems import (
    PROCESSES,
    Sizes,
    assert_same,
    call,
    evaluate,
    every_dtype,
    every_solver,
    moved,
    problem,
    ragged,
    ridge_of,
)

# Each native solver changes method between these.
sizes_of_both_solvers = pytest.mark.parametrize("n", [6, 45])


def skip_slow_processes(target, name, n):
    if target.simulated and name in PROCESSES and n > 6:
        pytest.skip("slow to simulate, and the solver is the same as in the other operators")


@every_solver
@pytest.mark.parametrize("n", [6, 14, 45])
@pytest.mark.parametrize("padding", [math.nan, math.inf])
def test_a_padded_batch_gives_what_each_task_gives_alone(target, name, n, padding):
    skip_slow_processes(target, name, n)
    sizes = Sizes((3,), n=n, D=12 if n < 45 else 50)
    tensors = ragged(problem(name, sizes, torch.float64, gaussian=False), padding)
    tensors["mask"][2] = False
    batch = evaluate(
        name, moved(tensors, target.device), cotangent=torch.ones_like, backend=target.name
    )
    for task, mask in enumerate(tensors.pop("mask")):
        rows = {"x": (mask,), "y": (mask,), "gram": (mask[:, None] & mask,)}
        alone = {key: tensor[task][rows.get(key, ())] for key, tensor in tensors.items()}
        if "gram" in alone:
            alone["gram"] = alone["gram"].view(int(mask.sum()), int(mask.sum()))
            rows["output 0"] = (mask,)
        expected = evaluate(name, alone, fastvrf.reference, cotangent=torch.ones_like)
        for key, value in expected.items():
            padded = torch.zeros_like(batch[key][task], device="cpu")
            index = rows.get(key.removeprefix("gradient of "), ())
            padded[index] = value.reshape_as(padded[index])
            assert_same(batch[key][task], padded)


@every_solver
@sizes_of_both_solvers
@pytest.mark.parametrize("fault", ["indefinite", math.nan, math.inf])
def test_a_failed_task_is_nan_and_touches_no_other(target, name, n, fault):
    skip_slow_processes(target, name, n)
    clean = moved(problem(name, Sizes((4,), n=n), torch.float64, gaussian=False), target.device)
    broken = {key: tensor.clone() for key, tensor in clean.items()}
    if fault == "indefinite":
        broken[ridge_of(name)][2] = -100
    else:
        broken["gram" if "gram" in broken else "x"][2, 2, 2] = fault
    options = {"backend": target.name} | ({} if name.endswith("_ex") else {"check": False})
    expected = evaluate(name, clean, fastvrf.reference)
    for key, value in evaluate(name, broken, **options).items():
        assert value[2].isnan().all(), key
        assert_same(value[[0, 1, 3]], expected[key][[0, 1, 3]])
    if not name.endswith("_ex"):
        with pytest.raises(torch.linalg.LinAlgError, match=r"task 2 .* pivot \d+ .* jitter"):
            call(name, broken, backend=target.name)


@sizes_of_both_solvers
@every_dtype
def test_info_is_the_first_bad_pivot(target, n, dtype):
    gram = torch.eye(n, dtype=dtype).repeat(6, 1, 1)
    gram[1, 0, 0], gram[2, -1, -1], gram[3, 4, 1] = 0, -1, math.nan
    gram[4, 2, 2], gram[5, 1, 4] = math.inf, math.nan  # the last is above the diagonal
    gram = gram.to(target.device)
    result = fastvrf.krr_solve_ex(gram, gram.new_ones(n, 1), 0, backend=target.name)
    assert result.info.dtype == torch.int32
    assert result.info.tolist() == [0, 1, n, 5, 3, 0]
    assert result.logdet.isnan().tolist() == [False, True, True, True, True, False]


def test_the_error_names_a_task_by_all_its_indices(target):
    gram = torch.eye(3, device=target.device).repeat(2, 3, 1, 1)
    gram[1, 1:, 2, 2] = -1
    with pytest.raises(torch.linalg.LinAlgError, match=r"task \(1, 1\).*pivot 3.*2 of 6 tasks"):
        fastvrf.krr_solve(gram, gram[0, 0], 0.1, backend=target.name)


@sizes_of_both_solvers
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_jitter_grows_for_failed_tasks_only_and_follows_the_scale(target, n, size):
    gram = torch.eye(n + 1, dtype=torch.float64).repeat(4, 1, 1)
    gram[:, 0, 1] = gram[:, 1, 0] = 1 + torch.tensor([-0.5, 5e-7, 5e-5, 1], dtype=torch.float64)
    gram[:, -1, -1] = 1e9  # masked, so no part of the mean diagonal
    gram, mask = size * gram.to(target.device), torch.arange(n + 1, device=target.device) < n
    y = gram.new_ones(n + 1, 2)
    result = fastvrf.krr_solve_ex(gram, y, 0, mask=mask, jitter=1e-6, backend=target.name)
    assert result.info.tolist() == [0, 0, 0, 2]
    assert_same(result.jitter / size, torch.tensor([0, 1e-6, 1e-4, 1e-2], dtype=torch.float64))
    # These systems are nearly singular, so it is the residual that must be small.
    residual = gram @ result.alpha + result.jitter[:, None, None] * result.alpha - y
    assert residual[:3, :n].abs().max() < 1e-14


@pytest.mark.parametrize("n", [8, 20], ids=["dual", "primal"])
def test_jitter_cures_identical_points(target, n):
    tensors = moved(problem("rff_krr", Sizes(n=n)), target.device)
    tensors["x"][:] = tensors["x"][:, :1]
    tensors["ridge"][:] = -1e-4
    with pytest.raises(torch.linalg.LinAlgError):
        call("rff_krr", tensors, backend=target.name)
    results = evaluate("rff_krr", tensors, jitter=1e-2, backend=target.name)
    assert all(value.isfinite().all() for value in results.values())


@sizes_of_both_solvers
def test_only_the_lower_triangle_is_read(target, n):
    tensors = moved(problem("krr_solve_ex", Sizes((4,), n=n), torch.float64), target.device)
    expected = evaluate("krr_solve_ex", tensors, fastvrf.reference)
    tensors["gram"] += torch.full_like(tensors["gram"], math.nan).triu(1)
    actual = evaluate("krr_solve_ex", tensors, backend=target.name)
    assert_same(actual, expected)
    assert_same(actual["gradient of gram"], actual["gradient of gram"].mT)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_logdet_neither_overflows_nor_underflows(target, size):
    gram = size * torch.eye(20, device=target.device)
    logdet = fastvrf.krr_solve_ex(gram, gram, 0, backend=target.name).logdet
    assert logdet.item() == pytest.approx(20 * math.log(size), rel=1e-6)

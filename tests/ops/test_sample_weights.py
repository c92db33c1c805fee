"""A weight divides its point's ridge, in everything that solves."""

import math

import pytest
import torch

import fastvrf
from tests.ops.problems import (
    SOLVERS,
    Sizes,
    assert_accurate,
    assert_same,
    call,
    evaluate,
    every_dtype,
    moved,
    problem,
    ragged,
    weighted,
)
from tests.ops.test_autograd import TINY, WAYS, scalar_function

every_weighted = pytest.mark.parametrize("name", [*SOLVERS, "krr_path"])
both_routes = pytest.mark.parametrize("n", [6, 14], ids=["dual", "primal"])


@every_weighted
@every_dtype
@both_routes
def test_values_and_gradients(native, name, dtype, n):
    if native.simulated and (dtype == torch.float64 or (n > 6 and name != "rff_krr")):
        pytest.skip("slow to simulate, and the weights are in no kernel")
    make = lambda seed: weighted(ragged(problem(name, Sizes(n=n), dtype, seed=seed)), seed)  # noqa: E731
    assert_accurate(name, native, make)


@pytest.mark.parametrize("backend", ["torch", "cpu"])
def test_many_rows_in_float32(cpu, backend):
    make = lambda seed: weighted(problem("rff_fit", Sizes(n=900), seed=seed), seed)  # noqa: E731
    assert_accurate("rff_fit", cpu._replace(name=backend), make)


@pytest.mark.parametrize("name", ["rff_fit", "rff_krr", "gp_predict"])
@both_routes
def test_counts_equal_repeated_and_absent_rows(cpu, name, n):
    tensors, counts = problem(name, Sizes(n=n), torch.float64), torch.arange(n) % 3
    repeated = {key: tensors[key].repeat_interleave(counts, 1) for key in ("x", "y")}
    expected = call(name, tensors | repeated, fastvrf.reference)
    tensors["x"][:, counts == 0] = tensors["y"][:, counts == 0] = math.nan
    assert_same(call(name, tensors, sample_weight=counts), expected)
    assert_same(call(name, tensors, fastvrf.reference, sample_weight=counts.double()), expected)


def test_the_determinant_is_over_the_rows_that_are_present(target):
    gram, y, ridge = moved(problem("krr_solve", Sizes(()), torch.float64), target.device).values()
    weights = gram.new_tensor([2, 0, 0.5, 1e-30, 7])
    result = fastvrf.krr_solve_ex(gram, y, ridge, sample_weight=weights, backend=target.name)
    real = weights > 0
    system = gram[real][:, real] + torch.diag(ridge / weights[real])
    assert_same(result.logdet, system.logdet())
    assert_same(result.alpha[real], torch.linalg.solve(system, y[real]))
    assert result.alpha[1].eq(0).all()


@every_weighted
@pytest.mark.parametrize("n", [3, 5], ids=["dual", "primal"])
def test_other_derivatives(cpu, name, n):
    tensors = weighted(problem(name, TINY._replace(n=n), torch.float64))
    function, vector = scalar_function(name, tensors)
    assert torch.autograd.gradcheck(function, (vector.clone().requires_grad_(),), fast_mode=True)
    for way in ("double backward", "vmap(grad)", "forward mode"):
        expected = WAYS[way](*scalar_function(name, tensors, fastvrf.reference))
        assert_same(WAYS[way](function, vector), expected)


@pytest.mark.parametrize("name", ["rff_krr", "gp_predict"])
def test_compiled(cpu, name):
    tensors = weighted(problem(name, dtype=torch.float64))
    compiled = torch.compile(lambda t: call(name, t), fullgraph=True, backend="aot_eager")
    assert_same(compiled(tensors), call(name, tensors, fastvrf.reference))


@pytest.mark.parametrize("name", ["rff_krr", "krr_solve", "gp_log_marginal", "gp_predict"])
@pytest.mark.parametrize("own", ["y", "sample_weight"])
def test_tasks_that_share_the_rest(cpu, name, own):
    tensors = weighted(
        problem(name, Sizes((40,), 60, 30, 8, 200, 70), torch.float64, gaussian=False)
    )
    shared = {key: t if key in (own, "y") else t[0] for key, t in tensors.items()}
    assert_accurate(name, cpu, lambda seed: shared)


@every_weighted
@pytest.mark.parametrize(
    ("weights", "error"),
    [
        (torch.tensor([1, 1, -1.0, 1, 1]), ValueError),
        (torch.tensor([1, 1, math.inf, 1, 1]), ValueError),
        (torch.ones(4), ValueError),
        (torch.ones(3, 2, 5), ValueError),
        (torch.ones(5).double(), TypeError),
        ([1.0] * 5, TypeError),
    ],
)
def test_bad_weights(name, weights, error):
    if name == "krr_solve_ex" and torch.is_tensor(weights) and not weights.eq(1).all():
        assert fastvrf.krr_solve_ex(**problem(name), sample_weight=weights).info.tolist() == [3, 3]
        return
    with pytest.raises(error, match=r"^sample_weight "):
        call(name, problem(name), sample_weight=weights)


def test_a_tiny_weights_gradient_does_not_underflow(cpu):
    tensors = problem("krr_solve") | {"sample_weight": torch.tensor([1, 1e-25, 1, 1, 1])}
    truth = evaluate("krr_solve", moved(tensors, "cpu", torch.float64), fastvrf.reference)
    torch.testing.assert_close(
        evaluate("krr_solve", tensors), truth, check_dtype=False, atol=1e-4, rtol=1e-4
    )

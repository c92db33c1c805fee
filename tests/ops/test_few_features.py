"""With very few features and many tasks, a CPU call that names no backend runs plain torch."""

import pytest
import torch

from fastvrf.backends import BACKENDS
from tests.ops.problems import Sizes, assert_same, call, evaluate, problem, ragged

FEW = Sizes((6000,), n=3, m=2, d=3, D=1)
every_operator = pytest.mark.parametrize(
    "name", ["rff_features", "rff_gram", "rff_predict", "rff_fit", "rff_krr"]
)


@pytest.fixture
def passes(monkeypatch):
    """The operators whose passes the CPU backend has run."""
    backend = BACKENDS["cpu"]
    if reason := backend.unavailable():
        pytest.skip(reason)
    names, run = [], backend.run

    def record(job, tensors):
        names.append(job.operator.name)
        return run(job, tensors)

    monkeypatch.setattr(backend, "run", record)
    return names


@every_operator
def test_it_gives_what_the_kernels_give(name, passes):
    tensors = problem(name, FEW, torch.float64)
    chosen = evaluate(name, tensors)
    assert not passes
    assert chosen["output 0"].is_contiguous()
    assert_same(chosen, evaluate(name, tensors, backend="cpu"))
    assert passes


@every_operator
def test_the_result_may_be_changed_in_place(name, passes):
    tensors = problem(name, FEW, torch.float64)
    bias = tensors["bias"].requires_grad_()
    gradients = []
    for backend in None, "cpu":
        assert not passes
        (output,) = call(name, tensors, backend=backend)
        gradients += torch.autograd.grad(output.mul_(2).sum(), bias)
    assert_same(*gradients)


def test_the_kernels_run_under_autocast(passes):
    with torch.autocast("cpu"):
        evaluate("rff_features", problem("rff_features", FEW), wrt=[])
    assert passes == ["rff_features"]


def test_a_backward_pass_under_autocast_keeps_its_accuracy(passes):
    tensors = problem("rff_features", FEW)
    omega = tensors["omega"].requires_grad_()
    (output,) = call("rff_features", tensors)
    expected = torch.autograd.grad(output.sum(), omega, retain_graph=True)
    with torch.autocast("cpu"):
        torch.testing.assert_close(torch.autograd.grad(output.sum(), omega), expected)


def test_a_task_that_fails_still_raises(passes):
    tensors = problem("rff_krr", FEW)
    tensors["x"][17] = torch.nan
    with pytest.raises(torch.linalg.LinAlgError, match="17"):
        evaluate("rff_krr", tensors, wrt=[])
    assert not passes


def test_the_kernels_take_masks_and_what_would_not_fit(passes, monkeypatch):
    evaluate("rff_fit", ragged(problem("rff_fit", FEW)), wrt=[])
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 20)
    evaluate("rff_features", problem("rff_features", FEW), wrt=[])
    assert passes == ["rff_fit", "rff_features"]

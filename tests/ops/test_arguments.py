"""A wrong argument gets an error that names it, before any native code runs."""

import numpy as np
import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS
from fastvrf.engine import formulas
from fastvrf.engine.shapes import INPUTS
from tests.ops.problems import (
    Sizes,
    assert_same,
    call,
    every_operator,
    every_solver,
    problem,
    ridge_of,
)

FAULTS = {
    "NumPy": (lambda tensor: tensor.numpy(), TypeError),
    "None": (lambda tensor: None, TypeError),
    "integers": (torch.Tensor.long, TypeError),
    "complex": (torch.Tensor.cfloat, TypeError),
    "float64": (torch.Tensor.double, TypeError),
    "sparse": (torch.Tensor.to_sparse, TypeError),
    "device": (lambda tensor: tensor.to("meta"), ValueError),
    "tasks": (lambda tensor: torch.cat([tensor, tensor[:1]]), ValueError),
}


@pytest.fixture
def nothing_runs(monkeypatch, around_passes):
    around_passes(lambda *_: pytest.fail("a pass ran"))
    monkeypatch.setattr(formulas, "run_formula", lambda *_: pytest.fail("the formula ran"))


@every_operator
@pytest.mark.parametrize("fault", FAULTS)
def test_each_tensor_is_checked(name, fault, nothing_runs):
    spoil, error = FAULTS[fault]
    tensors = problem(name, cross=fault != "None")
    for key in tensors:
        with pytest.raises(error, match=rf"\b{key.split('.')[-1]}\b" if fault != "tasks" else None):
            call(name, tensors | {key: spoil(tensors[key])})


@every_operator
def test_each_rank_and_size_is_checked(name, nothing_runs):
    tensors = problem(name, Sizes(()), cross=True)
    for key, tensor in tensors.items():
        for axis, letter in enumerate(INPUTS[key]):
            if letter == "F" or sum(INPUTS[other].count(letter) for other in tensors) > 1:
                with pytest.raises(ValueError, match=rf"\b{key}\b"):
                    call(name, tensors | {key: tensor.narrow(axis, 0, 1)})
            if letter == "l":  # a lengthscale may be one number
                continue
            with pytest.raises(ValueError, match=rf"\b{key}\b.* has shape"):
                call(name, tensors | {key: tensor.select(axis, 0)})


def test_the_message_says_what_would_work():
    message = r"^omega has width 128 but x has width 256; omega must be \[\.\.\., D, 256\]$"
    with pytest.raises(ValueError, match=message):
        fastvrf.rff_gram(torch.zeros(5, 256), torch.zeros(8, 128), torch.zeros(8))


@every_solver
@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("ridge", -0.1, ValueError),
        ("ridge", float("nan"), ValueError),
        ("ridge", "0.1", TypeError),
        ("ridge", torch.ones(2, 5), ValueError),  # one per point
        ("ridge", torch.ones(3, 2), ValueError),  # would enlarge the tasks
        ("mask", torch.ones(2, 5), TypeError),
        ("mask", [True] * 5, TypeError),
        ("mask", torch.ones(2, 4, dtype=torch.bool), ValueError),
        ("mask", torch.ones(3, 2, 5, dtype=torch.bool), ValueError),
        ("jitter", -1e-6, ValueError),
    ],
)
def test_solver_arguments(name, key, value, error, nothing_runs):
    key = ridge_of(name) if key == "ridge" else key
    with pytest.raises(error, match=f"^{key} "):
        call(name, problem(name) | {key: value})


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ("backend", "gpu", ValueError),
        ("precision", "tf32", ValueError),
        ("scale", torch.ones(()), TypeError),
        ("scale", float("inf"), ValueError),
    ],
)
def test_options(key, value, error, nothing_runs):
    with pytest.raises(error, match=f"^{key} "):
        call("rff_gram", problem("rff_gram"), **{key: value})


def test_no_bases():
    with pytest.raises(ValueError, match=r"omega\.draws has no bases"):
        call("rff_gram", problem("rff_gram", Sizes(D=0)))


@pytest.mark.parametrize("ridge", [2, 2.0, np.float32(2), torch.tensor(2.0, dtype=torch.float64)])
def test_a_ridge_may_be_any_number(ridge):
    eye = torch.eye(3, dtype=torch.float64)
    assert_same(fastvrf.krr_solve(2 * eye, eye, ridge), eye / 4)


def test_a_named_backend_runs_or_says_why_not(monkeypatch):
    tensors = problem("rff_gram")
    monkeypatch.setattr(BACKENDS["cuda"], "unavailable", lambda device=None: None)
    with pytest.raises(ValueError, match="'cuda' needs tensors on cuda, but they are on cpu"):
        call("rff_gram", tensors, backend="cuda")
    monkeypatch.setattr(BACKENDS["cpu"], "unavailable", lambda device=None: "no compiler")
    with pytest.raises(RuntimeError, match="'cpu' cannot run: no compiler"):
        call("rff_gram", tensors, backend="cpu")
    assert torch.equal(*call("rff_gram", tensors), *call("rff_gram", tensors, backend="torch"))


@every_operator
def test_the_default_is_the_native_backend(cpu, name, monkeypatch):
    monkeypatch.setattr(formulas, "run_formula", lambda *_: pytest.fail("the formula ran"))
    tensors = problem(name)
    torch.testing.assert_close(call(name, tensors), call(name, tensors, fastvrf.reference))


def test_freed_storage_is_refused(cpu):
    tensors = problem("rff_gram")
    tensors["x"].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="x has no memory"):
        call("rff_gram", tensors)

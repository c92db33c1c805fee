"""A wrong kernel costs the user one warning, and never a wrong answer."""

import importlib
import shutil

import pytest

from fastvrf.backends.cuda.self_test import accuracy
from fastvrf.backends.cuda.solver import SolverLaunch
from fastvrf.cli import main
from fastvrf.diagnostics import operators, speed
from fastvrf.engine import autograd
from tests.ops.problems import call, problem, structured
from tests.triton_kernels.self_testing import (
    CPU,
    SIZES,
    assert_right,
    plant,
    refuse,
    slightly_off,
    warns,
)


@pytest.mark.parametrize(("fault", "cause"), [(slightly_off, "errs by"), (refuse, "ptxas died")])
def test_a_planted_fault_gives_the_right_answer_and_one_warning(start, monkeypatch, fault, cause):
    plant(monkeypatch, fault)
    start()
    with warns(1, cause):
        for name in ("rff_gram", "rff_gram", "rff_gram", "gram_rbf"):
            assert_right(name, problem(name, SIZES), wrt=["x"])
    with pytest.raises(RuntimeError, match=f"backend 'cuda' cannot run: .*{cause}"):
        call("rff_gram", problem("rff_gram", SIZES), backend="cuda")


def test_a_wrong_hadamard_kernel_is_found_out(start, monkeypatch):
    start()
    plant(monkeypatch, slightly_off)
    with warns(1, "hadamard_features_kernel, rff_features errs by"):
        assert_right("rff_features", structured(problem("rff_features", SIZES)), wrt=[])


def test_a_wrong_kernel_is_remembered_and_a_failure_to_compile_is_not(start, checks, monkeypatch):
    tensors = problem("rff_features", SIZES)
    for fault, later_warnings in (refuse, 0), (slightly_off, 1):
        shutil.rmtree(start().self_test_results(CPU).path.parent, ignore_errors=True)
        start()
        with monkeypatch.context() as patch, warns(1):
            plant(patch, fault)
            call("rff_features", tensors)
        start()
        checks.clear()
        with warns(later_warnings):
            call("rff_features", tensors)
        assert len(checks) == 1 - later_warnings


@pytest.mark.parametrize("registered", [False, True], ids=["eager", "registered"])
def test_a_kernel_of_the_backward_pass(start, monkeypatch, registered):
    if registered:
        monkeypatch.setattr(autograd, "_route", lambda tensors: "registered")
    start()
    plant(
        monkeypatch,
        lambda launch: launch.function == "substitute" and launch.arguments[-1][0].mul_(1.001),
        SolverLaunch,
    )
    with warns(1, "substitute_resident"):
        assert_right("krr_solve", problem("krr_solve", SIZES))


def test_what_a_forward_pass_saves_is_checked_too(start, monkeypatch):
    def wrong_factor(launch):
        if launch.function == "solve" and launch.paths["factor"]:
            launch.arguments[7][0].mul_(1.001)

    start()
    plant(monkeypatch, wrong_factor, SolverLaunch)
    tensors = problem("krr_solve", SIZES)
    with warns(0):
        call("krr_solve", tensors)
    with warns(1, "solve_resident"):
        assert_right("krr_solve", tensors)


def test_a_tiny_scale_hides_no_fault(start, monkeypatch):
    plant(monkeypatch, slightly_off)
    start()
    with warns(1, "errs by"):
        call("rff_gram", problem("rff_gram", SIZES), scale=1e-8)


def test_a_wrong_kernel_condemns_no_other(start, checks, monkeypatch):
    plant(monkeypatch, lambda launch: "gram" in launch.traits()[0] and slightly_off(launch))
    start()
    with warns(1):
        call("rff_fit", problem("rff_fit", SIZES))
    start()
    call("krr_solve", problem("krr_solve", SIZES), backend="cuda")
    with warns(1):
        assert_right("rff_fit", problem("rff_fit", SIZES), wrt=[])
    assert len(checks) == 2  # the failure was remembered


@pytest.mark.parametrize(
    ("name", "precision", "module", "function"),
    [
        ("rff_features", "fast", "one_pass", "floats_step"),
        ("gram_rbf", "full", "radial", "by_differences"),
    ],
)
def test_the_check_takes_the_branches_of_remote_points(
    start, monkeypatch, name, precision, module, function
):
    def wrong(*arguments):
        result = right(*arguments)
        return (result[0] * 1.1, result[1]) if isinstance(result, tuple) else result * 1.1

    owner = importlib.import_module(f"fastvrf._triton.{module}")
    right = getattr(owner, function)
    monkeypatch.setattr(owner, function, wrong)
    start()
    with warns(1, "errs by"):
        call(name, problem(name, SIZES), precision=precision)


@pytest.mark.parametrize(
    ("ratios", "right"),
    [
        ([1], True),
        ([500, 1.5, 1], True),
        ([2] * 16, True),
        ([2.1] * 16, False),
        ([500, 101], False),
    ],
    ids=["at once", "after a fluke", "within the margin", "past it", "grossly"],
)
def test_how_many_draws_a_test_takes(start, monkeypatch, ratios, right):
    left = list(ratios)
    monkeypatch.setattr(accuracy, "_pooled_ratio", lambda draws, precision: left.pop(0))
    start()
    with warns(0 if right else 1):
        call("rff_features", problem("rff_features", SIZES._replace(tasks=())))
    assert not left


def test_the_commands_name_a_wrong_kernel(start, monkeypatch, capsys):
    monkeypatch.setattr(operators, "SIZES", operators.Sizes(2, 5, 4, 20, 24, 2))
    monkeypatch.setattr(operators, "ARGUMENTS", {"rff_gram": operators.ARGUMENTS["rff_gram"]})
    plant(monkeypatch, slightly_off)
    start()
    assert main(["info", "--check"]) == 1
    cuda, torch_ = capsys.readouterr().out.split("Error of the")[1:]
    assert "FAILED: backend 'cuda' cannot run" in cuda
    assert "  ok" in torch_
    monkeypatch.setattr(speed, "CASES", {speed.Workload("small", 2, 5, 4, 20, 24, 2): ["gram"]})
    assert main(["demo", "--device", "cpu"]) == 1
    assert "FAILED: backend 'cuda' cannot run" in capsys.readouterr().out


def test_a_replay_that_fails_by_itself_is_given_up(start, monkeypatch):
    def fail(*tensors):
        failures.append(True)
        raise RuntimeError("planted")

    failures, tensors = [], problem("krr_solve", SIZES)
    monkeypatch.setattr("fastvrf.backends.cuda.self_test.results.compile_replay", lambda *_: fail)
    start()
    with pytest.warns(RuntimeWarning, match="cannot replay.*planted"):
        [assert_right("krr_solve", tensors, wrt=[]) for _ in range(4)]
    assert len(failures) == 1


def test_a_replay_whose_launch_fails(start):
    backend, tensors = start(), problem("krr_solve", SIZES)
    for _ in range(3):
        assert_right("krr_solve", tensors, wrt=[])
    backend.solver.shared_kib = 0
    with warns(1, "no kernel image"):
        assert_right("krr_solve", tensors, wrt=[])

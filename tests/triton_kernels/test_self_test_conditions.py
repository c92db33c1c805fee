"""The self-test where memory is short, in a capture, and under the caller's modes and flags."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fastvrf._accuracy import rms
from fastvrf.backends.cuda.self_test import accuracy, check
from fastvrf.backends.cuda.solver import SolverLaunch
from tests.ops.problems import NAMES, call, evaluate, problem
from tests.triton_kernels.self_testing import CPU, SIZES, assert_right, plant, slightly_off, warns


def test_a_check_that_runs_out_of_memory_is_tried_again(start, checks, monkeypatch):
    def exhaust(launch):
        raise torch.OutOfMemoryError

    backend, tensors = start(), problem("krr_solve", SIZES)
    with monkeypatch.context() as patch, warns(1, "no memory"):
        plant(patch, exhaust, SolverLaunch)
        assert_right("krr_solve", tensors, wrt=[])
        with pytest.raises(torch.OutOfMemoryError):
            call("krr_solve", tensors, backend="cuda")
    call("krr_solve", tensors)
    assert len(checks) == 3
    assert backend.self_test_results(CPU).right


def test_a_capture_neither_checks_nor_trusts(start, checks):
    backend, tensors = start(), problem("krr_solve", SIZES)
    for in_capture, warned, launches in (True, 1, False), (False, 0, True), (True, 0, True):
        backend.in_capture = in_capture
        with warns(warned, "before the capture"), backend.solver.recording() as made:
            assert_right("krr_solve", tensors, wrt=[])
        assert bool(made) == bool(checks) == launches


def test_the_check_is_free_of_the_callers_modes(start, checks):
    start()
    tensors = problem("krr_solve", SIZES)
    with warns(0), torch.inference_mode(), torch.autocast("cpu"):
        call("krr_solve", tensors)
    packed = []
    tensors["y"].requires_grad_()
    with warns(0), torch.autograd.graph.saved_tensors_hooks(packed.append, lambda _: None):
        call("krr_solve", tensors)
    assert len(checks) == 2
    assert len(packed) == 6  # the call's own: three inputs and three results


class Bfloat16Products(TorchDispatchMode):
    """What matmul precision "medium" does on a CPU that has the instructions."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "mm" in function.__name__ and args[0].dtype == torch.float32:
            args = [a.bfloat16().float() if torch.is_tensor(a) else a for a in args]
        return function(*args, **kwargs or {})


@pytest.fixture
def medium_precision(monkeypatch):
    def rounding(work):
        def rounded():
            with Bfloat16Products():
                work()

        in_a_thread(rounded)

    in_a_thread, flags = check._in_a_thread, torch.backends.mkldnn.matmul
    monkeypatch.setattr(check, "_in_a_thread", rounding)
    before, flags.fp32_precision = flags.fp32_precision, "bf16"
    yield
    flags.fp32_precision = before


@pytest.mark.usefixtures("medium_precision")
def test_medium_matmul_precision_hides_no_fault(start, monkeypatch):
    plant(monkeypatch, slightly_off)
    start()
    with warns(1, "errs by"):
        call("rff_gram", problem("rff_gram", SIZES))


@pytest.mark.full
@pytest.mark.usefixtures("medium_precision")
@pytest.mark.parametrize("name", NAMES)
def test_medium_matmul_precision_leaves_the_yardstick_at_float32(start, monkeypatch, name):
    def watched(ours, plain, truth, *rest):
        errors.append(rms(plain - truth) / rms(truth))
        return error_ratio(ours, plain, truth, *rest)

    errors, error_ratio = [], accuracy.error_ratio
    monkeypatch.setattr(accuracy, "error_ratio", watched)
    start()
    evaluate(name, problem(name, SIZES), backend="cuda")
    assert 0 < max(errors) < 1e-4

"""Each operator shows under its own name in ``grad_fn`` and in the profiler."""

import pytest
import torch

from tests.ops.problems import NAMES, call, problem

SINGLE = [name for name in NAMES if name not in ("gp_fit", "gp_predict", "krr_path")]  # in parts


def first_output(name, backend, gradients):
    tensors = {key: t.requires_grad_(gradients) for key, t in problem(name).items()}
    return call(name, tensors, backend=backend)[0]


def profiled(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = work()
    return result, [event.name for event in profile.events()]


@pytest.fixture(params=["torch", "cpu"])
def backend(request):
    return request.getfixturevalue("cpu").name if request.param == "cpu" else request.param


@pytest.mark.parametrize("name", SINGLE)
def test_with_gradients(name, backend):
    output, events = profiled(lambda: first_output(name, backend, True))
    assert events.count(name) == 1
    assert type(output.grad_fn).__name__ == output.grad_fn.name() == f"{name}Backward"
    assert f"{name}Backward" in profiled(output.sum().backward)[1]


@pytest.mark.parametrize("name", SINGLE)
def test_without_gradients(name, backend):
    output, events = profiled(lambda: first_output(name, backend, False))
    assert events.count(name) == 1
    assert torch.equal(output, first_output(name, backend, False))


@pytest.mark.parametrize("gradients", [True, False])
def test_a_posterior_shows_as_its_parts(backend, gradients):
    _, events = profiled(lambda: first_output("gp_predict", backend, gradients))
    assert {"krr_factor", "solve_lower", "gram_linear"} <= set(events)

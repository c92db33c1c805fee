from typing import NamedTuple

import pytest
import torch

from fastvrf.backends import BACKENDS
from tests.ops.problems import COVARIANCES, PROCESSES


class Target(NamedTuple):
    """A back end under test. Without a GPU, "cuda" is its real kernels, simulated on the CPU."""

    name: str
    device: str = "cpu"
    simulated: bool = False


# These test code that all operators and back ends share, and no kernel.
WIRING = {
    "test_autograd.py",
    "test_tracing.py",
    "test_half_precision_inputs_give_float32",
    "test_autocast_and_global_flags_change_no_accuracy",
}


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    """Simulation is slow, so ``full`` gets the cases that repeat others or launch for each row."""
    if torch.cuda.is_available():
        return
    for item in items:
        case = item.callspec.params if hasattr(item, "callspec") else {}
        if item.path.parent.name != "ops" or "cuda" not in (case.get("native"), case.get("target")):
            continue
        repeated = PROCESSES if item.path.name == "test_layouts.py" else ()  # made of the others
        if WIRING & {item.path.name, item.originalname}:
            repeated = COVARIANCES
        if item.path.name != "test_accuracy.py":
            repeated = (*repeated, "gp_fit", "krr_path")
        row_by_row = "smallest_parts" in item.originalname and case["sizes"].n > 100
        if item.path.name in (
            "test_hadamard.py",
            "test_activations.py",
        ):  # rff_krr has their products
            repeated = ("rff_gram", "rff_fit", "rff_predict")
        if (
            case.get("name") in repeated
            or row_by_row
            or ("activation" in case and case.get("workspace"))
        ):
            item.add_marker(pytest.mark.full)


def _target(name, monkeypatch):
    if name == "cuda":
        pytest.importorskip("triton")
        monkeypatch.setattr("fastvrf.backends.cuda.features.LITTLE_WORK", 0)  # to reach the pairs
    if name == "cuda" and not torch.cuda.is_available():
        from tests.triton_kernels.simulated import simulated_backend

        monkeypatch.setitem(BACKENDS, "cuda", simulated_backend())
        return Target(name, simulated=True)
    if name != "reference" and (reason := BACKENDS[name].unavailable()):
        pytest.skip(reason)
    on_gpu = name == "cuda" or (name == "torch" and torch.cuda.is_available())
    return Target(name, "cuda" if on_gpu else "cpu")


@pytest.fixture(params=["reference", "torch", "cpu", "cuda"])
def target(request, monkeypatch):
    return _target(request.param, monkeypatch)


@pytest.fixture(params=["torch", "cpu", "cuda"])
def native(request, monkeypatch):
    return _target(request.param, monkeypatch)


@pytest.fixture
def cpu(monkeypatch):
    return _target("cpu", monkeypatch)


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)

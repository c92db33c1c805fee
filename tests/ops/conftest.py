from typing import NamedTuple

import pytest
import torch

from fastvrf.backends import BACKENDS
from fastvrf.backends.cpu import CpuBackend
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda.self_test import small_problems
from fastvrf.backends.torch import TorchBackend
from tests.ops.problems import COVARIANCES


class Target(NamedTuple):
    """A backend under test. Without a GPU, "cuda" is its real kernels, simulated on the CPU."""

    name: str
    device: str = "cpu"
    simulated: bool = False


# Without a GPU, these take the simulated kernels every day.
SIMULATED = {"test_accuracy.py", "test_autograd.py", "test_gram_matmul.py", "test_random.py"}


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    """Simulation is slow, so ``full`` gets the other files, and cases of very many launches."""
    if torch.cuda.is_available():
        return
    for item in items:
        case = item.callspec.params if hasattr(item, "callspec") else {}
        if item.path.parent.name != "ops" or "cuda" not in (case.get("native"), case.get("target")):
            continue
        repeated = (*COVARIANCES, "krr_path") if item.path.name == "test_autograd.py" else ()
        if (
            item.path.name not in SIMULATED
            or case.get("name") in ("gp_fit", *repeated)
            or "smallest_parts" in item.originalname
        ):
            item.add_marker(pytest.mark.full)


def _simulated_cache(request):
    """The cache folder of the simulated card, or None if its kernels go unchecked.

    A run with ``full`` tests meets the real check at first use. Its workers share its results.
    """
    if not any(item.get_closest_marker("full") for item in request.session.items):
        return None
    own = request.getfixturevalue("tmp_path_factory").getbasetemp()
    return (own.parent if hasattr(request.config, "workerinput") else own) / "simulated-card"


def _target(name, request):
    monkeypatch = request.getfixturevalue("monkeypatch")
    if name == "cuda":
        pytest.importorskip("triton")
        monkeypatch.setattr("fastvrf.backends.cuda.features.LITTLE_WORK", 0)  # to reach the pairs
    if name == "cuda" and not torch.cuda.is_available():
        from tests.triton_kernels.simulated import simulated_backend

        if cache := _simulated_cache(request):
            monkeypatch.setenv("FASTVRF_CACHE", str(cache))
            # For speed. The tests of the self-test itself also try the usual sizes.
            shortest = dict.fromkeys(small_problems.SIZES, (16,))
            monkeypatch.setattr(small_problems, "SIZES", shortest)
        monkeypatch.setitem(BACKENDS, "cuda", simulated_backend(checked=bool(cache)))
        return Target(name, simulated=True)
    if name != "reference" and (reason := BACKENDS[name].unavailable()):
        pytest.skip(reason)
    on_gpu = name == "cuda" or (name == "torch" and torch.cuda.is_available())
    return Target(name, "cuda" if on_gpu else "cpu")


@pytest.fixture(params=["reference", "torch", "cpu", "cuda"])
def target(request):
    return _target(request.param, request)


@pytest.fixture(params=["torch", "cpu", "cuda"])
def native(request):
    return _target(request.param, request)


@pytest.fixture
def cpu(request):
    return _target("cpu", request)


@pytest.fixture
def around_passes(monkeypatch):
    """Installs ``wrapper(job, run)`` around each pass of any backend. ``run()`` runs that pass."""

    def install(wrapper):
        for kind in (CpuBackend, CudaBackend, TorchBackend):

            def wrapped(backend, job, tensors, run=kind.run):
                return wrapper(job, lambda: run(backend, job, tensors))

            monkeypatch.setattr(kind, "run", wrapped)

    return install


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)

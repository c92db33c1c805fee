import pytest
import torch

from fastvrf._legacy import tile_tables
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda.self_test import check, small_problems

pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def _no_tuned_tiles(tmp_path, monkeypatch):
    from fastvrf._triton import tiles

    real = tiles.table_path
    monkeypatch.setattr(tile_tables, "usual_cache_folder", lambda: tmp_path / "usual")
    monkeypatch.setattr(tiles, "table_path", lambda *key: tmp_path / "tiles" / real(*key).name)


@pytest.fixture(autouse=True)
def _small_problems_take_pairs(monkeypatch):
    monkeypatch.setattr("fastvrf.backends.cuda.features.LITTLE_WORK", 0)


@pytest.fixture
def simulate():
    """Makes backends that run in the hardened interpreter."""
    if torch.cuda.is_available():
        pytest.skip("with a GPU, Triton does not load its interpreter")
    from tests.triton_kernels.simulated import simulated_backend

    return simulated_backend


@pytest.fixture
def simulated(simulate):
    return simulate()


@pytest.fixture
def start(simulate, monkeypatch):
    """Starts a process, as it were, whose default is a simulated card that tests its kernels."""
    shortest = dict.fromkeys(small_problems.SIZES, (16,))  # for speed
    monkeypatch.setattr(small_problems, "SIZES", shortest)
    monkeypatch.setattr(BACKENDS["cpu"], "unavailable", lambda device=None: "hidden")

    def start(processors=8):
        backend = simulate(90, processors, checked=True)
        backend.calls_before_recording = 1
        monkeypatch.setitem(BACKENDS, "cuda", backend)
        return backend

    return start


@pytest.fixture
def checks(monkeypatch):
    """The problems that the self-test has judged."""
    found, judge = [], check._judge

    def watched(problem, *rest):
        found.append(problem)
        judge(problem, *rest)

    monkeypatch.setattr(check, "_judge", watched)
    return found


@pytest.fixture
def backend_for(request):
    """Makes the backend of an architecture, simulated; or the real one if there is a GPU."""
    if not torch.cuda.is_available():
        return request.getfixturevalue("simulate")
    from fastvrf.backends.cuda import CudaBackend

    def real(architecture=None, processors=None):
        backend = CudaBackend()
        if processors:  # so that a sum which is meant to be long is not split to fill the card
            card = backend.card(torch.device("cuda"))._replace(processors=processors)
            backend.card = lambda device: card
        return backend

    return real


@pytest.fixture
def backend(backend_for):
    return backend_for()


@pytest.fixture
def unwritten_memory_is_nan():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(before)

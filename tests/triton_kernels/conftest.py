import pytest
import torch

pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def _no_tuned_tiles(tmp_path, monkeypatch):
    from fastvrf._triton import tiles

    real = tiles.table_path
    monkeypatch.setattr(tiles, "usual_cache_folder", lambda: tmp_path / "usual")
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

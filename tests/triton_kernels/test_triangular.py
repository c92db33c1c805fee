"""Solves that go to ``torch.linalg``: accurate under TF32, in few steps, and without a copy."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fastvrf
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import solver, triangular
from fastvrf.engine.options import Options
from fastvrf.ops.triangular import solve_triangular
from tests.ops.problems import Sizes, call, problem


class Solves(TorchDispatchMode):
    """Notes every operation, and the dtype of each triangular solve."""

    def __init__(self):
        super().__init__()
        self.names, self.dtypes = [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        if self.names[-1] == "linalg_solve_triangular":
            self.dtypes.add(args[0].dtype)
        return function(*args, **kwargs or {})


@pytest.fixture
def allow_tf32():
    """The CPU's flag stands for the GPU's."""
    flags = torch.backends.mkldnn.matmul
    before = flags.fp32_precision
    yield lambda: setattr(flags, "fp32_precision", "tf32")
    flags.fp32_precision = before


@pytest.fixture
def solved_in(monkeypatch):
    """The dtype of each triangular solve of the passes that are recorded or run."""
    dtypes, real = [], torch.linalg.solve_triangular

    def solve(triangle, y, upper):
        dtypes.append(y.dtype)
        return real(triangle, y, upper=upper)

    monkeypatch.setattr(torch.linalg, "solve_triangular", solve)
    return dtypes


def system(n=50, tasks=2):
    generator = torch.Generator().manual_seed(0)
    lower = torch.randn(tasks, n, n, generator=generator).tril() / n + torch.eye(n)
    return lower, torch.randn(tasks, n, 3, generator=generator)


CALLS = {
    "a huge system": lambda: call("krr_solve", problem("krr_solve", Sizes(n=50)), backend="cuda"),
    "a kept factor": lambda: solve_triangular(*system(), Options("cuda")),
}


@pytest.mark.parametrize("case", CALLS)
def test_tf32_gets_a_replay_of_its_own_in_float64(
    simulated, monkeypatch, allow_tf32, solved_in, case
):
    monkeypatch.setitem(BACKENDS, "cuda", simulated)
    monkeypatch.setattr(solver, "HUGE_SIZE", 40)
    expected = CALLS[case]()
    assert set(solved_in) == {torch.float32}
    solved_in.clear()
    allow_tf32()
    torch.testing.assert_close(CALLS[case](), expected)
    assert set(solved_in) == {torch.float64}
    assert [replay.__name__ for replay in simulated.replays.values()] == ["replay"] * 2


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("rows", [1, 16, 50])
def test_panels(monkeypatch, allow_tf32, upper, rows):
    allow_tf32()
    monkeypatch.setattr(triangular, "PANEL_BYTES", 8 * 2 * 50 * rows)
    lower, y = system()
    triangle = lower.mT if upper else lower
    expected = torch.linalg.solve_triangular(triangle.double(), y.double(), upper=upper).float()
    with Solves() as seen:
        actual = triangular.solve_triangular(triangle, y, upper)
    torch.testing.assert_close(actual, expected, rtol=2e-7, atol=0)
    assert seen.names.count("linalg_solve_triangular") == -(-50 // rows)


@pytest.mark.parametrize(("few", "dtype"), [(300, torch.float64), (299, torch.float32)])
def test_slow_float64_is_for_few_unknowns_only(monkeypatch, allow_tf32, few, dtype):
    allow_tf32()
    monkeypatch.setattr(triangular, "has_slow_float64", lambda device: True)
    monkeypatch.setattr(triangular, "FEW_UNKNOWNS", few)
    with Solves() as seen:
        triangular.solve_triangular(*system(), upper=False)
    assert seen.dtypes == {dtype}


@pytest.mark.parametrize("transposed", [False, True])
def test_the_gradient_passes_the_self_test(simulate, monkeypatch, transposed):
    backend = simulate(checked=True)
    monkeypatch.setitem(BACKENDS, "cuda", backend)
    inputs = [tensor.requires_grad_() for tensor in system(n=9)]
    actual, expected = (
        torch.autograd.grad(solve_triangular(*inputs, options, transposed).sum(), inputs)
        for options in (Options("cuda"), Options("reference"))
    )
    torch.testing.assert_close(actual, expected)
    assert backend.self_test_results(torch.device("cpu")).right


def test_a_list_of_ridges_is_not_copied_from_the_host():
    gram, y = torch.eye(4), torch.ones(4, 1)
    with Solves() as seen:
        path = fastvrf.krr_path(gram, y, [1.0, 3.0], backend="torch", check=False)
    assert "lift_fresh" not in seen.names  # as which a tensor made from a list arrives
    torch.testing.assert_close(path.alpha[:, 0, 0], torch.tensor([0.5, 0.25]))

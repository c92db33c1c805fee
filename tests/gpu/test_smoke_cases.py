"""The smoke list reaches all that it must. Triton's launches are planned, and never compiled."""

import functools
import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch

pytest.importorskip("triton")

import fastvrf
from bench import exact, workloads
from fastvrf._triton import tiles
from fastvrf._triton.launch import TritonLaunch
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda.self_test.launches import survey
from tests.cuda_solver import problems as systems
from tests.cuda_solver.test_launches import declared_kernels
from tests.gpu import smoke
from tests.gpu.smoke_cases import CASES, PROCESSORS, OperatorCase, SolverCase
from tests.ops.problems import Sizes
from tests.triton_kernels import simulated
from tests.triton_kernels.traffic import Traffic

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these imagine the card")

H100 = simulated.PROCESSORS[90]
SOLVES = [case for case in CASES.values() if isinstance(case, SolverCase)]
# The sanitizers run the list at the first size, and the smoke stage at the second.
both_sizes = pytest.mark.parametrize(
    "processors", [PROCESSORS, pytest.param(H100, marks=pytest.mark.full)]
)


class Binary(NamedTuple):
    kernel: str
    tile: tuple  # rows, columns, depth, warps and stages
    name: str  # differs with every type and compile-time argument


def binaries(case: OperatorCase, processors: int, call) -> set[Binary]:
    """What ``call`` launches on an H100 with this many multiprocessors, and the case's tiles."""
    h100 = functools.partial(simulated.simulated_backend, 90, processors)
    with mock.patch.object(smoke, "simulated_backend", h100):
        backend = smoke.backend_for(case)
    backend.solver = Traffic()  # which solves nothing
    backend.calls_before_recording = 1000
    found = set()

    def note(launch: TritonLaunch) -> None:
        keys = "ROWS", "COLUMNS", "DEPTH", "num_warps", "num_stages"
        tile = tuple(map(launch.options.get, keys))
        found.add(Binary(launch.kernel.fn.__name__, tile, launch.traits()[0]))

    with mock.patch.dict(BACKENDS, cuda=backend), mock.patch.object(TritonLaunch, "run", note):
        call()
    return found


@functools.cache
def of_the_list(processors: int, portable: bool, precision: str) -> set[Binary]:
    found = set()
    for case in CASES.values():
        if case not in SOLVES and (case.portable, case.precision) == (portable, precision):
            call = functools.partial(smoke.call_operator, case, case.inputs(processors, seed=0))
            found |= binaries(case, processors, call)
    return found


def of_a_job(cell: workloads.Cell, precision: str) -> set[Binary]:
    """Its inputs would take gigabytes if they had values."""
    _, tasks, n, m, d, bases, outputs = cell.workload
    if cell.job == "gram":
        case = OperatorCase("rff_gram", Sizes(), precision=precision)
        shapes = {"x": (tasks, n, d), "omega": (tasks, bases, d), "bias": (bases,)}
    else:
        wrt = ("x", "query", "mean", "std") if cell.job == "train" else ()
        case = OperatorCase("rff_krr", Sizes(), wrt, precision=precision)
        shapes = {"x": (tasks, n, d), "y": (tasks, n, outputs), "query": (tasks, m, d)}
        shapes |= {"omega": (bases, d), "bias": (bases,), "ridge": ()}
        shapes |= {"mean": (tasks, d), "std": (tasks, d)}
    tensors = {name: torch.empty(shape) for name, shape in shapes.items()}
    return binaries(case, H100, lambda: smoke.call_operator(case, tensors))


def tiled(found: set[Binary]) -> set[Binary]:
    return {binary for binary in found if all(binary.tile)}


@pytest.mark.full
@both_sizes
@pytest.mark.parametrize("precision", ["full", "fast"])
def test_it_reaches_each_tiled_binary_of_the_benchmarks_jobs(processors, precision):
    cells = [cell for cell in workloads.cells("cuda", False) if cell.job != "solve"]
    wanted = {binary: str(cell) for cell in cells for binary in tiled(of_a_job(cell, precision))}
    assert len(wanted) >= 12
    reached = of_the_list(processors, False, precision)
    assert {binary: cell for binary, cell in wanted.items() if binary not in reached} == {}


@pytest.mark.full
@both_sizes
def test_it_reaches_each_tiled_binary_of_the_benchmarks_covariances(processors):
    case, wanted = OperatorCase("gram", Sizes()), {}
    for cell in exact.CELLS:
        call = exact.ours(cell, exact.inputs(cell, "cpu"), OnTheCudaBackend())
        wanted |= dict.fromkeys(tiled(binaries(case, H100, call)), str(cell))
    assert len(wanted) >= 4
    reached = of_the_list(processors, False, "full")
    assert {binary: cell for binary, cell in wanted.items() if binary not in reached} == {}


class OnTheCudaBackend:
    """Stands for ``fastvrf``, which would give CPU tensors to another backend."""

    def __getattr__(self, name: str):
        return functools.partial(getattr(fastvrf, name), backend="cuda")


@both_sizes
@pytest.mark.parametrize("portable", [False, True], ids=["hopper", "portable"])
def test_it_reaches_each_entry_of_the_tables(processors, portable):
    table = tiles.PORTABLE if portable else tiles.HOPPER
    reached = {binary[:2] for binary in of_the_list(processors, portable, "full")}
    entries = {name: (f"{name.split('/')[0]}_kernel", tile[:5]) for name, tile in table.items()}
    assert [name for name, entry in entries.items() if entry not in reached] == []


def test_it_reaches_each_triton_kernel():
    sources = "".join(path.read_text() for path in Path(tiles.__file__).parent.glob("*.py"))
    reached = {binary.kernel for binary in of_the_list(PROCESSORS, False, "full")}
    assert reached == set(re.findall(r"^def (\w+_kernel)\(", sources, re.MULTILINE))


def solver_traits(backend, system: systems.Problem) -> set[str]:
    return set(survey(lambda _: smoke.call_solver(backend, system), {}))


def test_it_reaches_each_route_of_the_solver():
    backend = smoke.backend_for(SOLVES[0])
    ours = [smoke.system_of(case, backend) for case in SOLVES if case.ours]
    reached = set().union(*(solver_traits(backend, system) for system in ours))
    for dtype in systems.DTYPES:
        for n in 5, 100, 1000:  # a warp, a block, and panels
            hardest = systems.padded(systems.problem(1, n, 40, dtype))._replace(jitter=1e-6)
            assert solver_traits(backend, hardest) <= reached
        sizes = {system.y.shape[1] for system in ours if system.y.dtype == dtype}
        assert min(sizes) <= 32
    assert {case.dtype for case in SOLVES if not case.ours} == set(systems.DTYPES)


@pytest.mark.full
@pytest.mark.parametrize("dtype", systems.DTYPES)
def test_its_solves_pass_on_the_host_and_reach_each_cuda_kernel(dtype):
    backend = smoke.backend_for(SOLVES[0])
    with backend.solver.recording() as launches:
        for case in SOLVES:
            if case.dtype == dtype:
                smoke.check_solver(case, backend, runs=1)
    assert {launch.kernel for launch in launches} == declared_kernels()

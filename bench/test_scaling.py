"""How time and memory grow: with threads, with the bases and with the rows."""

from collections.abc import Callable, Iterator

import pytest
import torch

import fastvrf
from bench import rivals, workloads
from bench.conftest import TURNS, Measure
from bench.test_jobs import checked
from bench.workloads import Cell

LARGE_CELLS = [
    Cell(job, size._replace(name=f"{size.name}-x{tasks}", tasks=tasks))
    for job in ("gram", "predict", "train")
    for size in workloads.LARGE
    for tasks in (2, 1)
]


@pytest.fixture(autouse=True)
def restore_threads(pytestconfig: pytest.Config) -> Iterator[None]:
    if pytestconfig.getoption("smoke"):
        pytest.skip("large problems only")
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("cell", "turn", "threads"),
    [(cell, turn, threads) for cell in LARGE_CELLS for turn in range(TURNS) for threads in (1, 2)],
    ids=str,
)
def test_threads(measure: Measure, cell: Cell, threads: int, device: str) -> None:
    if device != "cpu":
        pytest.skip("a property of the CPU backend")
    torch.set_num_threads(threads)
    measure(f"threads {cell}", str(threads), lambda: checked(cell, "fastvrf", device))


@pytest.mark.parametrize(("turn", "bases"), [(t, b) for t in range(TURNS) for b in (8192, 81920)])
def test_bases(measure: Measure, bases: int, device: str) -> None:
    def prepare() -> rivals.Run:
        cell = Cell("train", workloads.WAY_100._replace(D=bases))
        # Plain torch needs gigabytes for all the queries, so the answer is checked on a few.
        checked(cell._replace(workload=cell.workload._replace(tasks=1, m=100)), "fastvrf", device)
        return rivals.ours("train", workloads.inputs(cell, device))

    measure("bases", str(bases), prepare)


@pytest.mark.parametrize("turn", [0])
def test_a_million_rows(measure: Measure, device: str) -> None:
    def prepare() -> Callable[[], torch.Tensor]:
        size = workloads.Workload("rows", 1, n=1_000_000, m=1, d=64, D=1024)
        t = workloads.inputs(Cell("predict", size), device)
        bases = (t["draws"], t["bias"])
        y = fastvrf.rff_predict(t["x"], torch.randn(1024, 1, device=device), *bases)

        def fit() -> torch.Tensor:
            return fastvrf.rff_fit(t["x"], y, *bases, 1.0)

        again = fastvrf.reference.rff_predict(t["x"][:, :1000], fit(), *bases)
        assert (again - y[:, :1000]).norm() < 0.02 * y[:, :1000].norm()
        return fit

    measure("rows", "fastvrf", prepare)

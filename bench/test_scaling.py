"""How time and memory grow: with threads, with the bases and with the rows."""

from collections.abc import Callable, Iterator

import pytest
import torch

import fastvrf
from bench import workloads
from bench.conftest import TURNS, Measure
from bench.contenders import CONTENDERS, Problem
from bench.workloads import Cell
from fastvrf.diagnostics import jobs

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


def checked(cell: Cell, device: str) -> jobs.Run:
    return Problem(cell, device).checked(CONTENDERS["fastvrf"])[0]


@pytest.mark.parametrize(
    ("case", "cell", "turn", "contender"),
    [
        pytest.param(f"threads {cell}", cell, turn, threads, id=f"{cell}-{turn}-{threads}")
        for cell in LARGE_CELLS
        for turn in range(TURNS)
        for threads in ("1", "2")
    ],
)
def test_threads(measure: Measure, cell: Cell, contender: str, device: str) -> None:
    if device != "cpu":
        pytest.skip("a property of the CPU backend")
    torch.set_num_threads(int(contender))
    measure(lambda: checked(cell, device))


@pytest.mark.parametrize(
    ("case", "turn", "contender"),
    [("bases", turn, bases) for turn in range(TURNS) for bases in ("8192", "81920")],
)
def test_bases(measure: Measure, contender: str, device: str) -> None:
    def prepare() -> jobs.Run:
        cell = Cell("train", workloads.WAY_100._replace(D=int(contender)))
        # Plain torch needs gigabytes for all the queries, so the answer is checked on a few.
        checked(cell._replace(workload=cell.workload._replace(tasks=1, m=100)), device)
        return jobs.ours("train", workloads.inputs(cell, device))

    measure(prepare)


@pytest.mark.parametrize(("case", "turn", "contender"), [("rows", 0, "fastvrf")])
def test_a_million_rows(measure: Measure, device: str) -> None:
    def prepare() -> Callable[[], torch.Tensor]:
        size = workloads.Workload("rows", 1, n=1_000_000, m=1, d=64, D=1024)
        t = workloads.inputs(Cell("predict", size), device)
        bases = (t["draws"], t["bias"])
        y = fastvrf.rff_predict(t["x"], torch.randn(1024, 1, device=device), *bases)

        def fit() -> torch.Tensor:
            return fastvrf.rff_fit(t["x"], y, *bases, 1.0, backend=device)

        again = fastvrf.reference.rff_predict(t["x"][:, :1000], fit(), *bases)
        assert (again - y[:, :1000]).norm() < 0.02 * y[:, :1000].norm()
        return fit

    measure(prepare)

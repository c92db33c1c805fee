"""The speed-ups in the stored results of the four jobs: in each cell, and as means."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from bench import workloads
from bench.harness.result_files import EMULATED, Results
from bench.harness.tables import Row, by_case, ratio
from bench.parts.jobs.contenders import CONTENDERS, Contender, counterpart
from fastvrf.diagnostics.problems import Cell, Workload

RIVALS = [contender for contender in CONTENDERS.values() if not contender.is_ours]
FLOAT32_RIVALS = [rival for rival in RIVALS if rival.precision == "full"]


class Match(NamedTuple):
    """One of our precisions, against the fastest of some rivals."""

    precision: str
    rivals: Sequence[Contender]
    only_on: Sequence[Workload] = ()  # by default, every workload

    def covers(self, cell: Cell) -> bool:
        """Say whether the match is played on this cell's workload."""
        return not self.only_on or cell.workload.name in [each.name for each in self.only_on]


def _compiled_in(arithmetic: str) -> list[Contender]:
    return [CONTENDERS[f"compiled {arithmetic}"], CONTENDERS[f"compiled {arithmetic} graph"]]


OVER_PLAIN = Match("full", [CONTENDERS["plain"]])
OVER_FLOAT32 = Match("full", FLOAT32_RIVALS)
FAST_OVER_TF32 = Match("fast", _compiled_in("TF32"))
FAST_OVER_BFLOAT16 = Match("fast", _compiled_in("bfloat16"))
FAST_OVER_ALL = Match("fast", RIVALS)
FAST_OVER_FULL = Match("fast", [CONTENDERS["fastvrf"]], workloads.PRODUCT_BOUND)


class Comparison(NamedTuple):
    """The results of one cell."""

    cell: Cell
    rows: dict[str, Row]  # by contender
    emulated: set[str]  # the rivals that were left out, since they could only lose to float32

    def speed_up(self, match: Match) -> float | None:
        """Return the least of the rivals' times over ours. A replay meets only a replay."""
        ratios = [
            ratio(self.rows, rival.name, counterpart(rival, match.precision))
            for rival in match.rivals
        ]
        return min(filter(None, ratios), default=None)

    def is_complete(self, match: Match, device: str) -> bool:
        """Say whether every rival that could win the cell was timed, and ours beside it."""
        return all(
            rival.name in self.rows and counterpart(rival, match.precision) in self.rows
            for rival in match.rivals
            if not rival.declines(self.cell, device) and rival.name not in self.emulated
        )

    def share_of_peak(self, peak_rate: float) -> float:
        """Return our rate of arithmetic over the machine's peak."""
        return self.cell.operations() / peak_rate / self.rows["fastvrf"]["seconds"]


class MeanSpeedUp(NamedTuple):
    """The speed-up over the cells of one job."""

    mean: float  # geometric
    worst: float  # also of the cells that are outside the mean
    complete: bool  # whether no cell and no rival is missing


def comparisons(results: Results) -> list[Comparison]:
    """List the cells in which both ours and plain PyTorch were timed."""
    timed = by_case(results, "job")
    device = results["device"]
    cells = workloads.cells(device, smoke=False) + workloads.cells(device, smoke=True)
    return [
        Comparison(cell, timed[str(cell)], _emulated_in(cell, results))
        for cell in dict.fromkeys(cells)
        if {"fastvrf", "plain"} <= timed.get(str(cell), {}).keys()
    ]


def _emulated_in(cell: Cell, results: Results) -> set[str]:
    return {
        entry["contender"]
        for entry in results.get("left_out", [])
        if (entry["case"], entry["reason"]) == (f"job {cell}", EMULATED)
    }


def mean_speed_up(job: str, match: Match, results: Results) -> MeanSpeedUp | None:
    """Average a job's speed-ups over its cells, or return None if it has none."""
    device = results["device"]
    timed = [
        each
        for each in comparisons(results)
        if each.cell.job == job and match.covers(each.cell) and each.speed_up(match)
    ]
    counted = [each for each in timed if each.cell.in_mean]
    if not counted:
        return None
    wanted = {
        cell
        for cell in workloads.cells(device, smoke=False)
        if cell.job == job and cell.in_mean and match.covers(cell)
    }
    return MeanSpeedUp(
        mean=geometric_mean(each.speed_up(match) for each in counted),
        worst=min(each.speed_up(match) for each in timed),
        complete={each.cell for each in counted if each.is_complete(match, device)} == wanted,
    )


def label(cell: Cell) -> str:
    """Word a cell's workload for the manual, as in "20-way 5-shot, 256 tasks"."""
    size = cell.workload
    if cell.job == "solve":
        return f"{size.tasks:,} systems, n = {size.n}"
    name, _, tasks = size.name.partition("-x")
    special = {"sine": "sine regression", "large-D": f"{size.D:,} features"}
    words = special.get(name, f"{size.C:,}-way 5-shot")
    return f"{words}, {tasks} tasks" if tasks else words

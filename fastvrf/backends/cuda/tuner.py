"""The search for a card's fastest tiles: downhill from the present ones, one field at a time.

Candidates run in worker processes, which compile side by side and then are timed in turn.
"""

import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, cast

import torch

from fastvrf._triton import tiles
from fastvrf._triton.plan import Plan
from fastvrf._triton.tiles import Tile, write_table
from fastvrf.backends.cuda import probes
from fastvrf.backends.cuda.candidate import Candidate
from fastvrf.backends.cuda.kernels import CudaKernels
from fastvrf.backends.cuda.worker import Worker, WorkerError
from fastvrf.engine.selection import BACKENDS

GAIN = 0.98  # a candidate must beat the timing noise
COMPILE_SECONDS = 120  # a candidate that takes longer, with the start of its worker, has hung
TIMING_SECONDS = 20
MOST_WORKERS = 12  # a tile has hardly more neighbors
WORKER_BYTES = 3 << 30  # of the card: a CUDA context, the largest probe and its graph

# These decide which problems a tile serves, and so stay as they are.
FIXED = {"gram/small": "rows", "gram/large": "rows", "product/small": "columns"}


class TileTrial(NamedTuple):
    """A tile's time on its probe, or why it has none."""

    tile: Tile
    seconds: float  # infinite if it was turned down
    fault: str | None = None


class TileSearch(NamedTuple):
    """The search for one tile of the table."""

    name: str
    trials: list[TileTrial]  # the first is the tile that the search started from
    best: TileTrial  # it has a fault only if all have


def tune(device: torch.device, precision: str, seconds: float) -> Iterator[TileSearch]:
    """Search for about this long. Each tile is saved and put to use before it is yielded."""
    backend = cast(CudaKernels, BACKENDS["cuda"])
    plan = backend.plan(torch.empty(0, dtype=torch.float32, device=device), precision)
    end = time.monotonic() + seconds
    table = dict(plan.tiles)
    workers = [Worker() for _ in range(worker_count(device))]
    try:
        for index, name in enumerate(plan.tiles):
            share = (end - time.monotonic()) / (len(plan.tiles) - index)
            outcome = search(name, plan, device, time.monotonic() + share, workers)
            if not outcome.best.fault:
                table[name] = outcome.best.tile
                write_table(backend.card(device), precision, table)
                backend.forget_plans()
            yield outcome
    finally:
        for worker in workers:
            worker.stop()


def destination(device: torch.device, precision: str) -> Path:
    """The file in which ``tune`` saves the tiles."""
    return tiles.table_path(cast(CudaKernels, BACKENDS["cuda"]).card(device), precision)


def worker_count(device: torch.device) -> int:
    """How many workers to start: one for each core, as far as the card's free memory goes."""
    free, _ = torch.cuda.mem_get_info(device)
    return max(min(len(os.sched_getaffinity(0)), free // WORKER_BYTES, MOST_WORKERS), 1)


def search(
    name: str, plan: Plan, device: torch.device, deadline: float, workers: list[Worker]
) -> TileSearch:
    """Find the fastest tile for one place in the table.

    Try a candidate for each worker at a time, and go on from the best so far.
    """
    start = plan.tiles[name]
    sizes = probes.SIZES[name]
    if name.startswith("gram"):
        sizes = sizes._replace(n=min(sizes.n, start.rows))
    trials: dict[Tile, TileTrial] = {}
    best = TileTrial(start, math.inf)
    while True:
        near = neighbors(name, best.tile) if time.monotonic() < deadline else ()
        untried = [tile for tile in (start, *near) if tile not in trials][: len(workers)]
        if not untried:
            return TileSearch(name, list(trials.values()), trials[best.tile])
        batch = [Candidate(name, tile, plan, sizes, device) for tile in untried]
        for trial in attempt(batch, workers):
            trials[trial.tile] = trial
            if trial.seconds < GAIN * best.seconds:
                best = trial


def neighbors(name: str, tile: Tile) -> Iterator[Tile]:
    """The tiles one step away. ``waves`` comes first, since it needs no compilation."""
    splits = not name.startswith(("features", "radial"))
    moves = [{"waves": tile.waves + step} for step in (1, -1) if splits]
    moves += [{"stages": tile.stages + step} for step in (1, -1)]
    for fields in (
        ["columns"],
        ["rows", "warps"],
        ["columns", "warps"],
        ["rows"],
        ["warps"],
        ["depth"],
    ):
        moves += [{field: int(getattr(tile, field) * by) for field in fields} for by in (2, 0.5)]
    for move in moves:
        if FIXED.get(name) not in move and (candidate := tile._replace(**move)).is_sound():
            yield candidate


def attempt(batch: list[Candidate], workers: list[Worker]) -> Iterator[TileTrial]:
    """Compile all at once, and then time in turn those that compile and give right answers."""
    jobs = list(zip(batch, workers, strict=False))
    for candidate, worker in jobs:
        worker.send(COMPILE_SECONDS, candidate.compile)
    faults = [_compile_fault(worker) for _, worker in jobs]  # all end before any is timed
    for (candidate, worker), fault in zip(jobs, faults, strict=True):
        yield TileTrial(candidate.tile, math.inf, fault) if fault else _timed(candidate, worker)


def _compile_fault(worker: Worker) -> str | None:
    """Wait for the worker's compilation, and give the reason if it failed."""
    try:
        return worker.receive()
    except WorkerError as error:
        return str(error)


def _timed(candidate: Candidate, worker: Worker) -> TileTrial:
    """Have the worker check and time a candidate that it has compiled."""
    worker.send(TIMING_SECONDS, candidate.time)
    try:
        return TileTrial(candidate.tile, worker.receive())
    except WorkerError as error:
        return TileTrial(candidate.tile, math.inf, str(error))

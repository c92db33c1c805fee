"""The torch backend against the hand-tuned rival on the large cells, and its memory by D."""

import argparse
import time
from collections.abc import Callable

import torch

from bench import machine, workloads
from bench.tuned import Tuned
from bench.workloads import Cell
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.memory import peak_memory, warm_allocator

JOBS = ("gram", "predict", "train")
TARGET = 1.1  # our time over the rival's
BASES = (65_536, 262_144)  # both past the workspace, below which memory does grow


def times(cell: Cell, turns: int, clock: Callable[[], float]) -> list[float]:
    """The median seconds of the torch backend and of the rival, which take turns."""
    inputs = workloads.inputs(cell, "cpu")
    runs = [jobs.ours(cell.job, inputs, "torch"), Tuned(cell.job, inputs).eager()]
    return machine.in_turns(runs, turns, clock)


def mebibytes(job: str, bases: int) -> str:
    cell = Cell(job, workloads.Workload("memory", 1, n=500, m=500, d=32, D=bases, C=100))
    peak = peak_memory(jobs.ours(job, workloads.inputs(cell, "cpu"), "torch"), "cpu")
    return "" if peak is None else f"{peak / 2**20:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.torch_backend", description=__doc__)
    parser.add_argument("--turns", type=int, default=11)
    parser.add_argument("--process-time", action="store_true", help="for one thread on a busy CPU")
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    if args.process_time and torch.get_num_threads() > 1:
        parser.error("--process-time needs OMP_NUM_THREADS=1")
    clock = time.process_time if args.process_time else time.perf_counter
    warm_allocator()
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}\n")
    print("| cell | torch backend, ms | tuned, ms | ours over tuned |\n| --- | --- | --- | --- |")
    for cell in [Cell(job, size) for job in JOBS for size in workloads.LARGE]:
        ours, rival = times(cell, args.turns, clock)
        verdict = f"{'target' if ours <= TARGET * rival else '**misses**'} {TARGET}"
        print(f"| {cell} | {1e3 * ours:.1f} | {1e3 * rival:.1f} | {ours / rival:.2f} ({verdict}) |")
    print("\n| n = m = 500, d = 32, C = 100 |", *(f"peak MiB, D = {bases:,} |" for bases in BASES))
    print("| --- | --- | --- |")
    for job in JOBS:
        print(f"| {job} |", *(f"{mebibytes(job, bases)} |" for bases in BASES), flush=True)


if __name__ == "__main__":
    main()

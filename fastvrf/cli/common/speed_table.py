"""The table of ``demo`` and ``info --benchmark``: time and memory against plain PyTorch."""

import torch

from fastvrf.diagnostics import jobs, speed
from fastvrf.diagnostics.problems import Cell


def print_speed_table(backend: str, device: torch.device) -> bool:
    """Print each row as it is measured, and return whether every answer was right."""
    print(f"fastvrf against plain PyTorch, in float32 on {device} with the {backend} backend:")
    if backend == "cuda":
        print("(The first time, each row waits while its kernels are compiled and checked.)")
    print(f"\n{'':24}{'time, ms':^30}{'peak memory, MiB':^20}".rstrip())
    print(f"{'':24}{'fastvrf':>10}{'PyTorch':>10}{'speed-up':>10}{'fastvrf':>10}{'PyTorch':>10}")
    passed = True
    for workload, names in speed.workloads(device):
        print(f"{workload.name}, {workload.tasks:,} tasks", flush=True)
        for job in names:
            try:
                figures = _figures(*speed.compare_with_plain(Cell(job, workload), backend, device))
            except RuntimeError as error:  # a report is worth more with its other rows
                figures = f"FAILED: {error}"
                passed = False
            print(f"  {jobs.TITLES[job]:22}{figures}", flush=True)
    return passed


def _figures(ours: speed.Cost, plain: speed.Cost) -> str:
    """Format a row's cells: both times in milliseconds, the speedup, and both memory sizes."""
    times = f"{1e3 * ours.seconds:10.2f}{1e3 * plain.seconds:10.2f}"
    memory = f"{_mebibytes(ours):>10}{_mebibytes(plain):>10}"
    return f"{times}{plain.seconds / ours.seconds:9.1f}x{memory}"


def _mebibytes(cost: speed.Cost) -> str:
    return "unknown" if cost.peak_bytes is None else f"{cost.peak_bytes / 2**20:.1f}"

"""The table of ``demo`` and ``info --benchmark``: time and memory against plain PyTorch."""

from collections.abc import Callable

import torch

from fastvrf._accuracy import error_ratio
from fastvrf.cli.checks import jobs
from fastvrf.cli.checks.jobs import Cell, Workload
from fastvrf.cli.checks.memory import peak_memory, warm_allocator
from fastvrf.cli.checks.operators import measure
from fastvrf.errors import InputError

GPU_BATCH = 4  # times as many tasks as on a CPU
CHECKED_TASKS = 2
LARGE_D = Workload("20-way 5-shot, 16,384 features", 2, 100, 300, 256, 16_384, 20)
HIGH_WAY = Workload("100-way 5-shot, 2,048 features", 2, 500, 1500, 256, 2048, 100)
SOLVES = Workload("5-way 5-shot", 1024, 25, d=64, D=512, C=5)
JOBS = {
    "gram": "Gram matrix",
    "predict": "fit and predict",
    "train": "forward and backward",
    "solve": "ridge solve",
}
CASES = {
    LARGE_D: ("gram", "predict", "train"),
    HIGH_WAY: ("gram", "predict", "train"),
    SOLVES: ("solve",),
}


def print_speed(backend: str, device: torch.device) -> None:
    """No answer is timed before it has met the accuracy rule."""
    warm_allocator()
    print(f"fastvrf against plain PyTorch, in float32 on {device} with the {backend} backend:")
    print(f"\n{'':24}{'time, ms':^30}{'peak memory, MiB':^20}".rstrip())
    print(f"{'':24}{'fastvrf':>10}{'PyTorch':>10}{'speed-up':>10}{'fastvrf':>10}{'PyTorch':>10}")
    for workload, names in CASES.items():
        size = workload._replace(tasks=workload.tasks * (1 if device.type == "cpu" else GPU_BATCH))
        print(f"{size.name}, {size.tasks:,} tasks")
        for job in names:
            print(f"  {JOBS[job]:22}{_figures(Cell(job, size), backend, device)}", flush=True)


def _figures(case: Cell, backend: str, device: torch.device) -> str:
    drawn = jobs.inputs(case, "cpu")
    inputs = {name: tensor.to(device) for name, tensor in drawn.items()}
    runs = jobs.ours(case.job, inputs, backend), jobs.plain(case.job, inputs)
    some = {n: (t[:CHECKED_TASKS] if n in jobs.PER_TASK else t).double() for n, t in drawn.items()}
    for ours, plain, truth in zip(runs[0](), runs[1](), jobs.plain(case.job, some)(), strict=True):
        if not error_ratio(ours[:CHECKED_TASKS].cpu(), plain[:CHECKED_TASKS].cpu(), truth) <= 1:
            raise InputError(
                f"the {backend} backend disagrees with PyTorch on the {JOBS[case.job]}; "
                "please report the output of `fastvrf info --check`"
            )
    own, other = measure(runs, device)
    memory = "".join(_mebibytes(run, device) for run in runs)
    return f"{1e3 * own:10.2f}{1e3 * other:10.2f}{other / own:9.1f}x{memory}"


def _mebibytes(run: Callable[[], object], device: torch.device) -> str:
    peak = peak_memory(run, device.type)
    return f"{'unknown' if peak is None else format(peak / 2**20, '.1f'):>10}"

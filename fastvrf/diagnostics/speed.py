"""The table of ``demo`` and ``info --benchmark``: time and memory against plain PyTorch."""

from collections.abc import Callable

import torch

from fastvrf._accuracy import error_ratio
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.jobs import Cell, Workload
from fastvrf.diagnostics.memory import peak_memory, warm_allocator
from fastvrf.diagnostics.operators import measure

GPU_BATCH = 4  # times as many tasks as on a CPU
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


def print_speed(backend: str, device: torch.device) -> bool:
    """Time each case whose answer meets the accuracy rule, and say whether all did."""
    warm_allocator()
    print(f"fastvrf against plain PyTorch, in float32 on {device} with the {backend} backend:")
    if backend == "cuda":
        print("(The first time, each row waits while its kernels are compiled and checked.)")
    print(f"\n{'':24}{'time, ms':^30}{'peak memory, MiB':^20}".rstrip())
    print(f"{'':24}{'fastvrf':>10}{'PyTorch':>10}{'speed-up':>10}{'fastvrf':>10}{'PyTorch':>10}")
    passed = True
    for workload, names in CASES.items():
        size = workload._replace(tasks=workload.tasks * (1 if device.type == "cpu" else GPU_BATCH))
        print(f"{size.name}, {size.tasks:,} tasks", flush=True)
        for job in names:
            try:
                figures = _figures(Cell(job, size), backend, device)
            except RuntimeError as error:  # a report is worth more with its other rows
                figures, passed = f"FAILED: {error}", False
            print(f"  {JOBS[job]:22}{figures}", flush=True)
    return passed


def _figures(case: Cell, backend: str, device: torch.device) -> str:
    drawn = jobs.inputs(case, "cpu")
    inputs = {name: tensor.to(device) for name, tensor in drawn.items()}
    runs = jobs.ours(case.job, inputs, backend), jobs.plain(case.job, inputs)
    truths = jobs.plain(case.job, {name: tensor.double() for name, tensor in drawn.items()})()
    for ours, plain, truth in zip(runs[0](), runs[1](), truths, strict=True):
        if not (ratio := error_ratio(ours.cpu(), plain.cpu(), truth)) <= 1:
            raise RuntimeError(f"its error is {ratio:.3g} times what is allowed")
    own, other = measure(runs, device)
    memory = "".join(_mebibytes(run, device) for run in runs)
    return f"{1e3 * own:10.2f}{1e3 * other:10.2f}{other / own:9.1f}x{memory}"


def _mebibytes(run: Callable[[], object], device: torch.device) -> str:
    peak = peak_memory(run, device.type)
    return f"{'unknown' if peak is None else format(peak / 2**20, '.1f'):>10}"

"""Time and memory against plain PyTorch, for ``demo`` and ``info --benchmark``."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.answers import require_accurate
from fastvrf.diagnostics.memory import peak_memory, warm_allocator
from fastvrf.diagnostics.problems import Cell, Workload, in_float64, job_inputs
from fastvrf.diagnostics.timer import measure

GPU_BATCH = 4  # times as many tasks as on a CPU
LARGE_D = Workload("20-way 5-shot, 16,384 features", 2, 100, 300, 256, 16_384, 20)
HIGH_WAY = Workload("100-way 5-shot, 2,048 features", 2, 500, 1500, 256, 2048, 100)
SOLVES = Workload("5-way 5-shot", 1024, 25, d=64, D=512, C=5)
CASES = {
    LARGE_D: ("gram", "predict", "train"),
    HIGH_WAY: ("gram", "predict", "train"),
    SOLVES: ("solve",),
}


class Cost(NamedTuple):
    """What one call takes."""

    seconds: float
    peak_bytes: int | None  # None where it cannot be measured


def workloads(device: torch.device) -> Iterator[tuple[Workload, Sequence[str]]]:
    """Yield each workload at its size for this device, with the jobs to time on it."""
    batch = 1 if device.type == "cpu" else GPU_BATCH
    for workload, names in CASES.items():
        yield workload._replace(tasks=batch * workload.tasks), names


def compare_with_plain(cell: Cell, backend: str, device: torch.device) -> tuple[Cost, Cost]:
    """Return the cost of our call, and that of plain PyTorch's.

    Raises:
        WrongAnswerError: our answer breaks the accuracy rule, and so is not timed.
    """
    warm_allocator()
    on_cpu = job_inputs(cell, "cpu")  # where float64 is always at hand
    inputs = {name: tensor.to(device) for name, tensor in on_cpu.items()}
    ours = jobs.ours(cell.job, inputs, backend)
    plain = jobs.plain(cell.job, inputs)
    truth = jobs.plain(cell.job, in_float64(on_cpu))()
    require_accurate(ours(), plain(), truth)
    our_seconds, plain_seconds = measure([ours, plain], device)
    return (
        Cost(our_seconds, peak_memory(ours, device.type)),
        Cost(plain_seconds, peak_memory(plain, device.type)),
    )

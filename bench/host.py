"""Host microseconds of one eager GPU call, ours and plain torch's, measured with no GPU.

    python -m bench.host [--json] [--workload NAME] [--misses]

Ours is the public function on the GPU backend, planned and compiled for an H100, through Triton's
real launcher down to a libcuda that does nothing; the CUDA solver's entry does nothing either.
Plain torch's is its dispatch on CPU tensors so small that arithmetic is negligible. Neither side
includes the driver's own cost.
"""

import argparse
import ctypes
import json
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import torch
from triton.backends.nvidia import driver as nvidia

from bench import workloads
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda.solver import CudaSolver
from fastvrf.diagnostics import jobs, timer
from fastvrf.diagnostics.memory import warm_allocator
from fastvrf.diagnostics.problems import Cell, Workload, job_inputs
from tests.triton_kernels.driver import stand_in
from tests.triton_kernels.launching import load_libcuda
from tests.triton_kernels.simulated import PROCESSORS, ImaginaryBackend

JOBS = "gram", "predict", "train", "solve"
WORKLOADS = {each.name: each for each in (workloads.SINE, workloads.WAY_5, workloads.WAY_20)}
TINY = Workload("tiny", 2, 3, 4, 4, 8, 2)
ROUNDS, CALLS = 60, 20


class IdleSolver(CudaSolver):
    """The GPU solver, with native entries that do nothing."""

    def _library(self) -> SimpleNamespace:  # type: ignore[override]
        module = SimpleNamespace(
            resident_limit=lambda queue: 256, solve=lambda *a: None, substitute=lambda *a: None
        )
        return SimpleNamespace(float32=module, float64=module)


def idle_backend(folder: Path) -> CudaBackend:
    """Install the GPU backend for CPU tensors, with launches that return at once."""
    library = load_libcuda(folder)
    nothing = ctypes.cast(ctypes.CDLL(None).pthread_self, ctypes.c_void_p)
    ctypes.c_void_p.in_dll(library, "on_launch").value = nothing.value
    driver = stand_in(90)
    driver.utils, driver.launcher_cls = nvidia.CudaUtils(), nvidia.CudaLauncher
    backend = BACKENDS["cuda"] = ImaginaryBackend(90, PROCESSORS[90])
    backend.solver = IdleSolver()
    backend.calls_before_recording = CudaBackend.calls_before_recording
    return backend


def microseconds(calls: dict[str, timer.Call]) -> dict[str, float]:
    """Return each call's least processor time, over rounds in which they take turns."""

    def repeat(call: timer.Call) -> None:
        for _ in range(CALLS):
            call()

    # Each turn starts with a call that is not counted, to warm the caches that the other has used.
    turns = [step for call in calls.values() for step in (call, partial(repeat, call))]
    timed = islice(timer.rounds(turns, "cpu", process_time=True), ROUNDS)
    least = [min(seconds) for seconds in zip(*timed, strict=True)][1::2]
    return {
        name: round(1e6 * seconds / CALLS, 1) for name, seconds in zip(calls, least, strict=True)
    }


def measure(backend: CudaBackend, job: str, workload: Workload, misses: bool) -> dict[str, float]:
    """Time a job's warm calls and, with ``misses``, our first and second calls of a new shape."""
    # Two tasks keep the workload's launches, and make the arithmetic of torch's steps negligible.
    ours = jobs.ours(job, job_inputs(Cell(job, workload._replace(tasks=2)), "cpu"), "cuda")
    plain = jobs.plain(job, job_inputs(Cell(job, TINY), "cpu"))
    times = microseconds({"ours": ours, "plain": plain})

    def call_anew(count: int) -> None:
        backend.replays.clear()
        for _ in range(count):
            ours()

    if misses:
        anew = microseconds({"one": partial(call_anew, 1), "two": partial(call_anew, 2)})
        times["first"] = anew["one"]
        times["second"] = round(anew["two"] - anew["one"], 1)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.host", description=__doc__.split("\n")[0]
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--workload", choices=WORKLOADS, default="5-way", help="the task's sizes")
    parser.add_argument(
        "--misses", action="store_true", help="also time a new shape's first and second calls"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # no kernel runs, so torch's steps read memory as it was left
    warm_allocator()  # malloc then keeps freed memory, as a GPU's pool does
    with tempfile.TemporaryDirectory() as folder:
        backend = idle_backend(Path(folder))
        workload = WORKLOADS[options.workload]
        table = {job: measure(backend, job, workload, options.misses) for job in JOBS}
    if options.json:
        print(json.dumps(table))
        return
    print(f"{'µs':8}" + "".join(f"{name:>9}" for name in table["gram"]))
    for job, times in table.items():
        print(f"{job:8}" + "".join(f"{time:9.1f}" for time in times.values()))


if __name__ == "__main__":
    main()

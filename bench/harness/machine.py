"""What the benchmarks ask of the machine: a GPU's own time, its graphs, and rates."""

import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.problems import RandomTensors
from fastvrf.diagnostics.timer import estimate_seconds

CYCLES_PER_SECOND = 3e9  # more than any card has, so that a wait is long enough
NAP = 0.01  # seconds; another thread's time is counted only at the scheduler's ticks


def wait_until_idle(most_seconds: float = 1) -> None:
    """Wait until this process's other threads sleep.

    After a call, the threads of OpenBLAS and of OpenMP spin for up to a fifth of a second. They
    would take the cores from the next contender, if that has another pool.
    """
    for _ in range(round(most_seconds / NAP)):
        before = time.process_time()
        time.sleep(NAP)
        if time.process_time() - before < NAP / 10:
            return


def device_time(run: Callable[[], object], wall_seconds: float) -> tuple[float, bool]:
    """Return the seconds that a GPU spends on a call, and whether it may have waited for the host.

    The GPU is held up until the host has queued the whole call, so that it never waits for a
    launch. A call that reads from the device defeats that, and its time is an upper bound.
    """
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(int(CYCLES_PER_SECOND * (wall_seconds + 1e-3)))
    start.record()
    run()
    end.record()
    waited = start.query()
    end.synchronize()
    return start.elapsed_time(end) / 1e3, waited


def gpu_is_lost() -> bool:
    """Say whether a kernel has crashed, after which every CUDA call of this process fails."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def as_graph(run: Run) -> Run:
    """Capture a call as a CUDA graph, and return its replay."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # If the capture fails, ``graph`` does not put the stream back, so the outer context does.
    with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side):
        results = run()

    def replay(_inputs: Run = run) -> tuple[torch.Tensor, ...]:  # which must stay alive
        graph.replay()
        return results

    return replay


@functools.cache
def product_rate(dtype: torch.dtype) -> float:
    """Measure the operations in a second of torch's matrix product on the CPU.

    It takes the three layouts that a backward pass has, since an emulation's speeds differ in them.
    """
    size = 256
    a = RandomTensors().normal(size, size).to(dtype)
    return 6 * size**3 / estimate_seconds(lambda: (a @ a, a @ a.T, a.T @ a), "cpu", 0.02)


def peak_rate(device: str) -> float:
    """Measure the most float32 operations that the device can do in a second.

    On a GPU that is the float16 rate, over the three passes that full precision takes.
    """
    if device == "cuda":
        a = torch.randn(8192, 8192, device=device, dtype=torch.float16)
        return 2 * 8192**3 / estimate_seconds(lambda: a @ a.T, device) / 3
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("peak.cpp")
        program = Path(folder, "peak")
        flags = ["-O2", "-march=native", "-fopenmp", "-ffp-contract=fast"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        return float(subprocess.check_output([program], env=os.environ | threads))

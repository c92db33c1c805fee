"""Measurements of the machine: time, memory and its peak rate of arithmetic."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

CYCLES_PER_SECOND = 3e9  # more than any card has, so that a wait is long enough


def synchronised(run: Callable[[], object], device: str) -> Callable[[], object]:
    return run if device == "cpu" else lambda: (run(), torch.cuda.synchronize())


def median_time(run: Callable[[], object], device: str, seconds: float = 0.3) -> float:
    """For choices and calibration. The first call is a warm-up, unless it takes all the time."""
    run, times = synchronised(run, device), []
    while sum(times) < seconds or (len(times) < 4 and sum(times) < 5 * seconds):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def in_turns(
    runs: Sequence[Callable[[], object]], turns: int, clock: Callable[[], float], seconds: float = 0
) -> list[float]:
    """Each call's median after a warm-up, over at least this many turns and seconds."""
    times: list[list[float]] = [[] for _ in runs]
    while len(times[0]) <= turns or sum(sum(own[1:]) for own in times) < seconds:
        for run, own in zip(runs, times, strict=True):
            start = clock()
            run()
            own.append(clock() - start)
    return [statistics.median(own[1:]) for own in times]


def device_time(run: Callable[[], object], wall_seconds: float) -> tuple[float, bool]:
    """The seconds that a GPU spends on one call, and whether it may have waited for the host.

    The GPU is held up until the host has queued the whole call, so that it never waits for a
    launch. A call that reads from the device defeats that, and its time is an upper bound.
    """
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int(CYCLES_PER_SECOND * (wall_seconds + 1e-3)))
    start.record()
    run()
    end.record()
    waited = start.query()
    end.synchronize()
    return start.elapsed_time(end) / 1e3, waited


def gpu_is_lost() -> bool:
    """Whether a kernel has crashed, after which every CUDA call of this process fails."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def as_graph(run: Callable[[], tuple[torch.Tensor, ...]]) -> Callable[[], tuple[torch.Tensor, ...]]:
    """The same call as the replay of a CUDA graph."""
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
    return lambda: (graph.replay(), results, run)[1]  # `run` keeps the inputs alive


def peak_rate(device: str) -> float:
    """Float32 operations a second; on a GPU, the float16 rate over full precision's 3 passes."""
    if device == "cuda":
        a = torch.randn(8192, 8192, device=device, dtype=torch.float16)
        return 2 * 8192**3 / median_time(lambda: a @ a.T, device) / 3
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "peak"), Path(__file__).with_name("peak.cpp")
        flags = ["-O2", "-march=native", "-fopenmp", "-ffp-contract=fast"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        return float(subprocess.check_output([program], env=os.environ | threads))


def verdict(target: float | None, met: bool) -> str:
    return f" ({'target' if met else '**misses**'} {target})" if target else ""

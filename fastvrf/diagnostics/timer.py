"""The timer: it makes calls in turn, so that a noisy moment does not fall on one of them."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch

Call = Callable[[], object]
Device = torch.device | str

WARM_UPS = 3  # on a GPU the first calls compile, check and record
ROUNDS = 7


def synchronized(call: Call, device: Device) -> Call:
    """Wrap a call so that it returns only when the device has done its work."""
    device = torch.device(device)
    if device.type == "cpu":
        return call

    def call_and_wait() -> object:
        result = call()
        torch.accelerator.synchronize(device)
        return result

    return call_and_wait


def rounds(
    calls: Sequence[Call], device: Device, process_time: bool = False
) -> Iterator[list[float]]:
    """Make each call once in every round, without end, and yield the seconds that each took.

    The seconds are the wall clock's, or with ``process_time`` the processor's.
    """
    clock = time.process_time if process_time else time.perf_counter
    calls = [synchronized(call, device) for call in calls]
    while True:
        seconds = []
        for call in calls:
            start = clock()
            call()
            seconds.append(clock() - start)
        yield seconds


def time_once(call: Call, device: Device) -> float:
    """Make a call once, with no warm-up, and return its seconds."""
    (seconds,) = next(rounds([call], device))
    return seconds


def measure(calls: Sequence[Call], device: Device) -> list[float]:
    """Return each call's median seconds after a warm-up, with the host's share."""
    timed = islice(rounds(calls, device), WARM_UPS, WARM_UPS + ROUNDS)
    return [statistics.median(seconds) for seconds in zip(*timed, strict=True)]


def estimate_seconds(call: Call, device: Device, budget: float = 0.3) -> float:
    """Return a call's median seconds over about ``budget`` seconds, for choices and calibration.

    A slow call gets up to five times the budget, to be made four times. The first call is a
    warm-up, unless it is the only one.
    """
    times: list[float] = []
    for (seconds,) in rounds([call], device):
        times.append(seconds)
        if sum(times) >= (budget if len(times) >= 4 else 5 * budget):
            break
    return statistics.median(times[1:] or times)

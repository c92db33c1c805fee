"""``fastvrf tune``."""

from typing import Annotated, cast

import torch
from typer import Option

from fastvrf._progress import note, progress_bar
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda import timings as cuda_timings
from fastvrf.cli.common.options import choose_device
from fastvrf.diagnostics import timings
from fastvrf.errors import InputError
from fastvrf.runs.config import require_choice

SEARCH = 2 / 3  # the share of the time that goes to the tiles


def tune(
    minutes: Annotated[
        float,
        Option("--minutes", min=0, max=1440, metavar="MINUTES", help="About how long to take."),
    ] = 9,
    precision: Annotated[str, Option(help="full or fast; each has its own files.")] = "full",
    device: Annotated[str | None, Option(help="cuda:1 and so on; by default the first.")] = None,
) -> None:
    """Find this GPU's fastest tiles, and where the torch backend is faster, for later runs."""
    require_choice("--precision", precision, ("full", "fast"))
    backend = BACKENDS["cuda"]
    if reason := backend.unavailable():
        raise InputError(f"there is nothing to tune: {reason}")
    where = choose_device(device or backend.device_type)
    if where.type != backend.device_type:
        raise InputError(f"--device is {device!r}; only a CUDA device can be tuned")
    if reason := backend.unavailable(where):
        raise InputError(f"there is nothing to tune: {reason}")
    _tune_tiles(where, precision, 60 * minutes * SEARCH)
    _compare_backends(where, precision, 60 * minutes * (1 - SEARCH))


def _tune_tiles(device: torch.device, precision: str, seconds: float) -> None:
    """Print each tile once it is saved, so that a run which is cut short shows what it kept."""
    from fastvrf.backends.cuda import tuner  # it needs Triton

    print(f"Saving each tile to {tuner.destination(device, precision)}")
    print(f"{'':15}{'tried':>6}{'before':>11}{'after':>11}  rows columns depth warps stages waves")
    failed = []
    for name, trials, best in tuner.tune(device, precision, seconds):
        times = "".join(f"{1e6 * trial.seconds:8.1f} µs" for trial in (trials[0], best))
        fields = "{:5} {:7} {:5} {:5} {:6} {:5}".format(*best.tile)
        print(f"{name:15}{len(trials):6}{times} {fields}", flush=True)
        for trial in trials:
            if trial.fault:
                note(f"{name}: {trial.tile} {trial.fault}")
        if best.fault:
            failed.append(name)
    if failed:
        raise InputError(f"no tile works for {', '.join(failed)}; the reasons are above")


def _compare_backends(device: torch.device, precision: str, seconds: float) -> None:
    with progress_bar("compare") as report:
        taken = timings.take(device, precision, seconds, report)
    path = cuda_timings.write(cast(CudaBackend, BACKENDS["cuda"]), device, precision, taken)
    wins = [timing for timing in taken if timing.favors_torch()]
    print(f"\nThe torch backend is the faster in {len(wins)} of {len(taken)} timed passes.")
    for operator, backward, sizes, *times in wins:
        shape = ", ".join(f"{letter} = {size}" for letter, size in sizes.items())
        both = "cuda {:.0f} µs, torch {:.0f} µs".format(*(1e6 * time for time in times))
        print(f"  {operator} {'backward' if backward else 'forward'} at {shape}: {both}")
    print(f"Written to {path}")

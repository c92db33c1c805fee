"""``fastvrf tune``."""

from typing import Annotated

import torch
from typer import Option

from fastvrf._progress import note, progress_bar
from fastvrf.backends import BACKENDS
from fastvrf.cli.common.options import choose_device
from fastvrf.diagnostics import tuning
from fastvrf.errors import InputError
from fastvrf.methods.precision import require_precision

TILES_SHARE = 2 / 3  # of the time; the rest goes to comparing the backends


def tune(
    minutes: Annotated[
        float,
        Option("--minutes", min=0, max=1440, metavar="MINUTES", help="About how long to take."),
    ] = 9,
    precision: Annotated[str, Option(help="full or fast; each has its own files.")] = "full",
    device: Annotated[str | None, Option(help="cuda:1 and so on; by default the first.")] = None,
) -> None:
    """Find this GPU's fastest tiles, and where the torch backend is faster, for later runs."""
    require_precision(precision)
    card = _choose_card(device)
    _tune_tiles(card, precision, 60 * minutes * TILES_SHARE)
    _compare_backends(card, precision, 60 * minutes * (1 - TILES_SHARE))


def _choose_card(name: str | None) -> torch.device:
    """Return the named GPU, or the first. Raise if the cuda backend cannot run on it."""
    backend = BACKENDS["cuda"]
    if reason := backend.unavailable():
        raise InputError(f"there is nothing to tune: {reason}")
    device = choose_device(name or backend.device_type)
    if device.type != backend.device_type:
        raise InputError(f"--device is {name!r}; only a CUDA device can be tuned")
    if reason := backend.unavailable(device):
        raise InputError(f"there is nothing to tune: {reason}")
    return device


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
    """Print the passes in which the torch backend is faster than the cuda backend."""
    with progress_bar("compare") as report:
        taken, path = tuning.compare_backends(device, precision, seconds, report)
    wins = [timing for timing in taken if timing.favors_torch()]
    print(f"\nThe torch backend is the faster in {len(wins)} of {len(taken)} timed passes.")
    for timing in wins:
        direction = "backward" if timing.backward else "forward"
        shape = ", ".join(f"{letter} = {size}" for letter, size in timing.sizes.items())
        times = f"cuda {1e6 * timing.cuda:.0f} µs, torch {1e6 * timing.torch:.0f} µs"
        print(f"  {timing.operator} {direction} at {shape}: {times}")
    print(f"Written to {path}")

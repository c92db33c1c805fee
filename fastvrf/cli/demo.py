"""``fastvrf demo``."""

from typing import Annotated

from typer import Option

from fastvrf.cli.common.display import describe_rate
from fastvrf.cli.common.options import Backend, Device, choose_backend, choose_device
from fastvrf.cli.common.speed_table import print_speed_table
from fastvrf.diagnostics.sines import EPISODES, SineDemo
from fastvrf.errors import InputError


def demo(
    steps: Annotated[int, Option(min=1, help="Steps of training.")] = 1500,
    device: Device = None,
    backend: Backend = None,
) -> None:
    """Compare speed and memory with plain PyTorch, then train MetaVRF on sines.

    It downloads nothing, and takes about half a minute on a CPU.
    """
    chosen_device = choose_device(device)
    chosen_backend = choose_backend(backend, chosen_device)
    if not print_speed_table(chosen_backend, chosen_device):
        raise InputError(
            f"a row failed with the {chosen_backend} backend; unless memory ran out, please report "
            "the output of `fastvrf info --check --benchmark`. --backend chooses another"
        )
    print("\nEach answer was checked against float64. `fastvrf info --check` shows the errors.")
    _print_training(SineDemo(backend, chosen_device), steps)
    print("\nNext, real data: fastvrf train omniglot --out runs/omniglot --minutes 10")


def _print_training(sines: SineDemo, steps: int) -> None:
    print(f"\nMetaVRF fits a new sine from {sines.shot} points, over {EPISODES:,} test tasks:")
    print(f"  untrained: {sines.score()}", flush=True)
    seconds = sines.train(steps)
    print(f"  trained:   {sines.score()}")
    rate = describe_rate(steps * sines.tasks_per_step / seconds)
    print(f"  ({steps:,} steps in {seconds:.1f} s, {rate})")

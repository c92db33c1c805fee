"""``fastvrf demo``."""

from typing import Annotated

import torch
from typer import Option

from fastvrf.cli.common.display import describe_rate
from fastvrf.cli.common.options import Backend, Device, choose_backend, choose_device
from fastvrf.data import load_dataset
from fastvrf.diagnostics.speed import print_speed
from fastvrf.errors import InputError
from fastvrf.methods import MetaVRF
from fastvrf.nn.backbones import mlp
from fastvrf.runs.metrics import Record
from fastvrf.training import evaluate, train
from fastvrf.training.recipes import recipe

EPISODES = 2000


def demo(
    steps: Annotated[int, Option(min=1, help="Steps of training.")] = 1500,
    device: Device = None,
    backend: Backend = None,
) -> None:
    """Compare speed and memory with plain PyTorch, then train MetaVRF on sines.

    It downloads nothing, and takes about half a minute on a CPU.
    """
    where = choose_device(device)
    if not print_speed(chosen := choose_backend(backend, where), where):
        raise InputError(
            f"a row failed with the {chosen} backend; unless memory ran out, please report the "
            "output of `fastvrf info --check --benchmark`. --backend chooses another"
        )
    print("\nEach answer was checked against float64. `fastvrf info --check` shows the errors.")
    _learn_sines(steps, backend, where)


def _learn_sines(steps: int, backend: str | None, device: torch.device) -> None:
    config, test = recipe("sine", steps=steps), load_dataset("sine", "test", device=device)
    torch.manual_seed(config.seed)
    model = MetaVRF(mlp(config.input_shape), backend=backend).to(device)
    print(f"\nMetaVRF fits a new sine from {config.shot} points, over {EPISODES:,} test tasks:")
    print(f"  untrained: {evaluate(model, test, episodes=EPISODES)}", flush=True)
    records: list[Record] = []
    train(model, load_dataset("sine", device=device), steps=steps, callbacks=[records.append])
    seconds = records[-1]["seconds"]
    print(f"  trained:   {evaluate(model, test, episodes=EPISODES)}")
    print(
        f"  ({steps:,} steps in {seconds:.1f} s, {describe_rate(steps * config.tasks / seconds)})"
    )
    print("\nNext, real data: fastvrf train omniglot --out runs/omniglot --minutes 10")

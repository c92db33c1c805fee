"""The options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from typer import Option

from fastvrf import _distributed as distributed
from fastvrf.backends import select
from fastvrf.data.episodes import SPLITS
from fastvrf.errors import InputError
from fastvrf.methods.own_parts import allowing, is_own
from fastvrf.runs.config import OWN_PARTS

Data = Annotated[
    Path | None,
    Option(
        envvar="FASTVRF_DATA",
        metavar="DIR",
        help="The data set's folder, or the one that holds it. Omniglot is downloaded if absent.",
    ),
]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1 and so on; by default a CUDA GPU if there is one.")
]
Backend = Annotated[
    str | None, Option(help="cpu, cuda, torch or reference; by default the fastest that can run.")
]
Split = Annotated[str, Option(help=f"The classes or groups to score on: {', '.join(SPLITS)}.")]
Way = Annotated[int | None, Option(help="Classes in a task; by default the run's.")]
Shot = Annotated[
    int | None,
    Option(help="Support examples of each class, or of a regression task; by default the run's."),
]
Episodes = Annotated[int, Option(help="Tasks to score.")]
Seed = Annotated[int, Option(help="Decides the episodes.")]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(help="A table's decimal mark, where its numbers leave that in doubt."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]


def with_modules(command: Callable[..., None]) -> Callable[..., None]:
    """Add ``--module``. The command may import those, and any ``module:Name`` that is typed.

    So a run's parts may also be named again as they were in training, by hidden options.
    """
    text = "A module of yours that the run names, and that may be imported. Repeat it for each."
    own = inspect.signature(command).parameters
    again = [name for name in OWN_PARTS if name not in own]
    added = dict.fromkeys(again, Annotated[list[str] | None, Option(hidden=True)])
    added["module"] = Annotated[list[str] | None, Option(help=text)]

    @functools.wraps(command)
    def run(module: list[str] | None, **options: Any) -> None:
        typed = [options[name] for name in OWN_PARTS if name in own and is_own(options[name])]
        for name in again:
            typed += (parts := options.pop(name) or [])
            if not all(map(is_own, parts)):
                raise InputError(
                    f"a run keeps its {name}; here --{name} only repeats a module:Name"
                )
        with allowing([*(module or ()), *typed]):
            command(**options)

    more = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in added.items()
    ]
    run.__signature__ = inspect.Signature([*own.values(), *more])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | added
    return run


def choose_device(name: str | None) -> torch.device:
    """The named device, or the best one, made current so that graphs are captured on it."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    if distributed.size() > 1:
        name = _own_gpu(name)
    present = ["cpu"]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        count = torch.accelerator.device_count()
        present += [accelerator.type, *(f"{accelerator.type}:{index}" for index in range(count))]
    if name not in present:
        raise InputError(f"--device is {name!r}; this machine has {', '.join(present)}")
    device = torch.device(name)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


def _own_gpu(name: str) -> str:
    place, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if name != "cuda":
        raise InputError(f"--device is {name!r}; under torchrun it must be cpu or cuda")
    if place >= count:
        raise InputError(f"each process needs a GPU of its own, and this machine has {count}")
    return f"cuda:{place}"


def choose_backend(name: str | None, device: torch.device) -> str:
    """The name to report. Give the model ``name`` itself: only None lets each call fall back."""
    try:
        return select(name, device)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"--{error}") from error

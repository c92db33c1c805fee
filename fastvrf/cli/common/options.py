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
from fastvrf.methods.own_parts import OWN_PARTS, allowing, is_own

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
Bf16 = Annotated[
    bool,
    Option(
        "--bf16",
        help="Run the backbone in bfloat16; for GPUs, and CPUs with bfloat16 instructions.",
    ),
]
Split = Annotated[str, Option(help=f"The classes or groups to score on: {', '.join(SPLITS)}.")]
Way = Annotated[int | None, Option(help="Classes in a task; by default the run's.")]
Shot = Annotated[
    int | None,
    Option(help="Support examples of each class, or of a regression task; by default the run's."),
]
Ways = Annotated[
    list[int] | None,
    Option("--way", help="Classes in a task; repeat for each. By default the (first) run's."),
]
Shots = Annotated[
    list[int] | None,
    Option(
        "--shot",
        help="Support examples of each class, or of a regression task; repeat for each. By default "
        "the (first) run's.",
    ),
]
Episodes = Annotated[int, Option(help="Tasks to score.")]
Seed = Annotated[int, Option(help="Decides the episodes.")]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(help="A table's decimal mark, where its numbers leave that in doubt."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
_Modules = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="A module of yours that the run names, and that may be imported. Repeat it for each.",
    ),
]
_RepeatedPart = Annotated[list[str] | None, Option(hidden=True)]


def with_modules(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command ``--module``, which names the user's modules that a run may import.

    A ``module:Name`` that is typed as an option may be imported too. A command that lacks such an
    option, as ``eval`` lacks ``--method``, gets a hidden one, to name a part as training did.
    """
    declared = inspect.signature(command).parameters
    hidden = [name for name in OWN_PARTS if name not in declared]
    added = dict.fromkeys(hidden, _RepeatedPart) | {"module": _Modules}

    @functools.wraps(command)
    def run(module: list[str] | None, **options: Any) -> None:
        allowed = list(module or [])
        for name in OWN_PARTS:
            if name in hidden:
                allowed += _require_own_parts(name, options.pop(name) or [])
            elif is_own(options[name]):
                allowed.append(options[name])
        with allowing(allowed):
            command(**options)

    parameters = list(declared.values())
    for name, annotation in added.items():
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | added
    return run


def _require_own_parts(option: str, values: list[str]) -> list[str]:
    """Return a hidden option's values, each of which must be a ``module:Name``."""
    if not all(map(is_own, values)):
        raise InputError(f"a run keeps its {option}; here --{option} only repeats a module:Name")
    return values


def choose_device(name: str | None) -> torch.device:
    """Return the named device or the best one, made current so that graphs are captured on it."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    if distributed.size() > 1:
        name = _gpu_of_this_process(name)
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


def _gpu_of_this_process(name: str) -> str:
    """Name the GPU that this process takes under torchrun."""
    rank = int(os.environ["LOCAL_RANK"])
    count = torch.cuda.device_count()
    if name != "cuda":
        raise InputError(f"--device is {name!r}; under torchrun it must be cpu or cuda")
    if rank >= count:
        raise InputError(f"each process needs a GPU of its own, and this machine has {count}")
    return f"cuda:{rank}"


def choose_backend(name: str | None, device: torch.device) -> str:
    """Return the name of the backend that will run, or raise if the named one cannot.

    The result is for reports. Give the model ``name`` itself: only None lets each call fall back.
    """
    try:
        return select(name, device)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"--{error}") from error

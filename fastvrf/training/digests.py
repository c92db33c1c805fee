"""Digests of what a run began with, so that it never resumes over other weights or inputs."""

import warnings
from numbers import Real
from pathlib import Path
from typing import Any

from torch import nn

from fastvrf import _distributed as distributed
from fastvrf.data.episodes import Tasks
from fastvrf.data.generators import seeded
from fastvrf.data.inputs import digest, digest_of
from fastvrf.data.items import DatasetInputs
from fastvrf.errors import InputError
from fastvrf.methods.method import Method
from fastvrf.nn.pretrained import with_hub_names
from fastvrf.runs.checkpoint import Weights
from fastvrf.runs.config import Config
from fastvrf.runs.extra_state import packed
from fastvrf.runs.folder import WEIGHTS, read_weights


def call_digests(model: Method, tasks: Tasks, validation: Tasks | None) -> dict[str, str]:
    """Of what the config cannot tell: the data, the layers, what is frozen, and any numbers."""
    public = {k: x for k, x in vars(model).items() if k[0] != "_" and k != "training"}
    numbers: dict[str, Any] = {k: float(x) for k, x in public.items() if isinstance(x, Real)}
    numbers |= {k: x for k, x in public.items() if isinstance(x, str)}
    layers = [part for name, part in model.named_children() if name not in model._made_in_training]
    frozen = [name for name, x in model.backbone.named_parameters() if not x.requires_grad]
    return {
        "tasks": digest_of(tasks),
        "validation": digest_of(validation),
        "model": digest(layers, frozen, sorted(numbers.items())),
    }


def input_digests(tasks: Tasks, validation: Tasks | None) -> dict[str, str]:
    """Of all the data. Each item of a ``Dataset`` is read, under one seed for its distortions."""
    given = {"tasks": tasks, "validation": validation}
    return {name: _inputs_digest(some) for name, some in given.items() if some is not None}


def _inputs_digest(tasks: Tasks) -> str:
    total = digest_of(tasks)
    if isinstance(inputs := getattr(tasks, "inputs", None), DatasetInputs):
        with seeded(0):
            for items in inputs.split(32):
                total = digest(total, items)
    return total


def weights_digest(model: Method) -> str:
    """Of the weights that the model has so far, which are the backbone's until it is built."""
    state = {k: x for k, x in model._given_state().items() if not nn.parameter.is_lazy(x)}
    return _digest(_given(model, with_hub_names(model, state)))


def require_same_start(
    model: Method, stored: Config, config: Config, folder: Path, insisted: bool
) -> None:
    """Refuse a call that is not the run's. One who insists, as after an upgrade, is warned."""
    problems = [f"{name} is not as it was" for name in differing(stored.digests, config.digests)]
    inputs = differing(stored.input_digests, config.input_digests)
    problems = problems or [f"the inputs of {name} are not as they were" for name in inputs]
    # Training begins from the first process's weights, so it decides for all.
    other = distributed.rank() == 0 and not _has_weights_of(model, stored, config, folder)
    if distributed.largest(other)[0] and not problems:
        problems = ["the starting weights are not as they were"]
    for problem in problems:
        problem = f"{problem} for the run in {folder}"
        if not insisted:
            raise InputError(f"{problem}; choose another out, or go on with resume=True")
        warnings.warn(problem, stacklevel=3)


def differing(stored: dict[str, str] | None, given: dict[str, str] | None) -> list[str]:
    """The names of the digests that both have, with different values."""
    return [name for name, x in (given or {}).items() if (stored or {}).get(name, x) != x]


def _has_weights_of(model: Method, stored: Config, config: Config, folder: Path) -> bool:
    """Whether the model came with the weights that the run began with, or those that it kept."""
    if set(stored.weight_digests or ()) & set(config.weight_digests or ()):
        return True
    if not (folder / WEIGHTS).is_file():
        return stored.weight_digests is None
    kept = read_weights(folder).weights
    if stored.weight_digests is not None:
        return _digest(_given(model, kept)) in (config.weight_digests or ())
    # With no record of the start, the frozen weights can still tell: they have not changed.
    weights = model.backbone.named_parameters("backbone")
    frozen = with_hub_names(model, {name: x for name, x in weights if not x.requires_grad})
    return _digest(frozen) == _digest({name: kept.get(name) for name in frozen})


def _given(model: Method, state: Weights) -> Weights:
    """Without the parts that every training makes for itself."""
    return {k: x for k, x in state.items() if k.partition(".")[0] not in model._made_in_training}


def _digest(state: Weights) -> str:
    tensors, header = packed(dict(sorted(state.items())))
    return digest(list(tensors), *tensors.values(), header)

"""What a training finds in its run folder, and whether it is the call that began that run."""

import warnings
from pathlib import Path

from fastvrf import _distributed as distributed
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method
from fastvrf.methods.options import Values, without_none
from fastvrf.methods.spec import ModelSpec
from fastvrf.runs.checkpoint import Checkpoint, read_checkpoint
from fastvrf.runs.config import DataConfig
from fastvrf.runs.folder import (
    CHECKPOINT,
    RECORD,
    WEIGHTS,
    read_progress,
    read_record,
    read_weights,
)
from fastvrf.runs.record import RunRecord


def stored_record(folder: Path) -> RunRecord | None:
    """Return the record of the folder's run, if any. Under torchrun, every process must ask."""
    _require_shared(folder, (folder / RECORD).is_file())
    if (folder / RECORD).is_file():
        return read_record(folder / RECORD)
    if (folder / WEIGHTS).exists():
        raise InputError(f"{folder} has weights but no {RECORD}, so it cannot be resumed")
    return None


def is_finished(folder: Path) -> bool:
    """Return whether the folder's run has spent its whole budget."""
    return (folder / WEIGHTS).is_file() and read_progress(folder).status == "finished"


def starting_point(folder: Path) -> Checkpoint | None:
    """Return the last checkpoint, or None if none was reached."""
    start = read_checkpoint(folder / CHECKPOINT) if (folder / CHECKPOINT).is_file() else None
    _require_shared(folder, start.progress.steps if start else 0)
    if start and start.progress.status == "diverged":
        raise InputError(
            f"{folder} diverged, and would do so again; start anew with a lower "
            f"{named('learning_rate')}"
        )
    if not start and (folder / WEIGHTS).is_file() and (steps := read_progress(folder).steps):
        raise InputError(
            f"{folder} has the weights of step {steps:,}, but no {CHECKPOINT} to go on from; "
            f"choose another {named('out')}, or use {named('overwrite', True)}"
        )
    return start


def require_values(stored: Values, wanted: Values) -> None:
    """Refuse each wanted option that the run has with another value."""
    for name, value in wanted.items():
        theirs = stored.get(name, value)
        if value == theirs or (name == "preset" and theirs is None):
            continue
        ours = "unset" if value is None else value
        had = "the run to resume has none" if theirs is None else f"{theirs} in the run to resume"
        raise InputError(
            f"{named(name)} is {ours}, but {had}; leave it out, or choose another {named('out')}"
        )


def require_same_data(stored: DataConfig, data: DataConfig) -> None:
    """Refuse tasks of another data set, or of other shapes, than the run's."""
    if data.dataset != stored.dataset:
        ours, theirs = (name or "made in Python" for name in (data.dataset, stored.dataset))
        raise InputError(f"the data set is {ours}, but that of the run to resume is {theirs}")
    ours, theirs = _describe_shapes(data), _describe_shapes(stored)
    if data.base_classes and stored.base_classes and ours == theirs:
        ours, theirs = f"{data.base_classes} classes", f"{stored.base_classes} classes"
    if ours != theirs:
        raise InputError(
            f"the training tasks have {ours}, but had {theirs} when the run began; restore them, "
            f"or choose another {named('out')}"
        )


def require_same_model(stored: ModelSpec, spec: ModelSpec) -> None:
    """Refuse another method, backbone or option than the run's."""
    names = ("method", "backbone", "dropout", "skip", "latent")
    require_values(vars(stored), {name: getattr(spec, name) for name in names})
    require_values(without_none(stored.options), spec.options)


def require_same_start(
    stored: RunRecord, call: RunRecord, model: Method, folder: Path, insists: bool
) -> None:
    """Refuse other data, layers or first weights than the run's, or warn a call that insists."""
    digests = call.digests | {"model": stored.digest_of_model(model)}
    changed = [name for name, x in digests.items() if stored.digests.get(name, x) != x]
    if model.command_spec:  # which made the model from the run's config, so only data can differ
        if set(changed) - {"model"}:
            raise InputError(
                f"{call.config.data.dataset} has changed since the run began; restore it, or "
                f"choose another {named('out')}"
            )
        return
    problems = [f"{name} is not as it was" for name in changed]
    if _has_other_weights(stored, call, model, folder) and not problems:
        problems = ["the starting weights are not as they were"]
    for problem in problems:
        problem = f"{problem} for the run in {folder}"
        if not insists:
            raise InputError(f"{problem}; choose another out, or go on with resume=True")
        warnings.warn(problem, stacklevel=4)


def _has_other_weights(stored: RunRecord, call: RunRecord, model: Method, folder: Path) -> bool:
    """Compare the first process's weights, which a training begins from, and tell all."""
    differs = False
    if distributed.rank() == 0:
        kept = read_weights(folder).weights if (folder / WEIGHTS).is_file() else None
        differs = not stored.began_with(model, call.weight_digests, kept)
    return bool(distributed.largest(differs)[0])


def _describe_shapes(data: DataConfig) -> str:
    targets = "classes" if data.has_classes else f"{data.outputs} targets"
    return f"inputs of shape {list(data.input_shape)} with {targets}"


def _require_shared(folder: Path, found: int) -> None:
    """Refuse processes that see different folders, as they would wait for each other for ever."""
    if sum(distributed.largest(found, -found)):
        raise InputError(f"the processes find different checkpoints; all must share {folder}")

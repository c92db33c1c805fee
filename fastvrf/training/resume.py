"""What a training that resumes finds in its run folder, and whether its options agree."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastvrf import _distributed as distributed
from fastvrf.data.datasets import DATASETS, find_columns
from fastvrf.errors import InputError, named
from fastvrf.methods.registry import method_class
from fastvrf.runs.checkpoint import Checkpoint, read_checkpoint
from fastvrf.runs.config import NOTED, Config, require_bases
from fastvrf.runs.folder import CHECKPOINT, RECORD, WEIGHTS, read_config, read_progress
from fastvrf.training.recipes import COLUMNS, recipe_for

_NOT_OPTIONS = ("dataset", "data", "base_classes", "pretrained", "levels", *NOTED)
# An earlier run of the default preset may have other values of these.
_CHANGED = ("spectra", "adapt_variance", "prototypes", "focus", "backbone")


def stored_config(folder: Path) -> Config | None:
    """None if the folder holds no run. Under torchrun, every process must ask."""
    _require_shared(folder, (folder / RECORD).is_file())
    if (folder / RECORD).is_file():
        return read_config(folder / RECORD)
    if (folder / WEIGHTS).exists():
        raise InputError(f"{folder} has weights but no {RECORD}, so it cannot be resumed")
    return None


def require_agreement(
    stored: Config, dataset: str, preset: str | None, options: dict[str, Any]
) -> None:
    """Refuse a data set, a preset or an option, of those that are given, that the run lacks."""
    same = dataset == stored.dataset or (dataset not in DATASETS and _same(dataset, stored.dataset))
    if not same:
        raise InputError(f"the data set is {dataset}, but the run to resume is of {stored.dataset}")
    given = {name: value for name, value in options.items() if value is not None}
    if chosen := {name: given.pop(name) for name in COLUMNS if name in given}:
        _require_columns(stored, dataset, chosen)
    if "bases" in given:
        given["bases"] = require_bases(given["bases"])
    if stored.pretrained and _same(given.get("backbone", ""), stored.backbone):
        given["backbone"] = stored.backbone
    require_values(stored, given, "")
    if preset is not None:
        given = {"method": "metavrf"} | given
        kind = method_class(given["method"])
        implied = asdict(recipe_for(stored.origin._replace(image_size=None), kind, preset, given))
        exempt = _NOT_OPTIONS + (_CHANGED if preset == "default" else ())
        wanted = {k: x for k, x in implied.items() if k not in exempt}
        require_values(stored, wanted, f" in {named('preset', preset)}")


def is_finished(folder: Path) -> bool:
    return (folder / WEIGHTS).is_file() and read_progress(folder).status == "finished"


def starting_point(folder: Path) -> Checkpoint | None:
    """The last checkpoint, or None if none was reached."""
    start = read_checkpoint(folder / CHECKPOINT) if (folder / CHECKPOINT).is_file() else None
    steps = start.progress.steps if start else 0
    _require_shared(folder, steps)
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


def _require_columns(stored: Config, dataset: str, chosen: dict[str, Any]) -> None:
    had: dict[str, Any] = stored.columns or {}
    asked: dict[str, Any] = {name: had.get(name) for name in ("group", "label")} | chosen
    found = find_columns(dataset, **asked)
    for name in chosen:
        key = "features" if name == "ignore" else name
        if (found or {}).get(key) != had.get(key):
            raise InputError(f"{named(name)} differs from that of the run to resume; leave it out")


def _require_shared(folder: Path, found: int) -> None:
    """Processes that went different ways from here would wait for each other."""
    if sum(distributed.largest(found, -found)):
        raise InputError(f"the processes find different checkpoints; all must share {folder}")


def require_values(stored: Config, wanted: dict[str, Any], source: str) -> None:
    for name, value in wanted.items():
        if value != (theirs := getattr(stored, name)):
            ours = "unset" if value is None else value
            had = (
                "the run to resume has none" if theirs is None else f"{theirs} in the run to resume"
            )
            raise InputError(
                f"{named(name)} is {ours}{source}, but {had}; leave it out, or choose another "
                f"{named('out')}"
            )


def _same(path: str, other: str) -> bool:
    return bool(path) and Path(path).resolve() == Path(other).resolve()

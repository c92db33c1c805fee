"""The run folder: ``run.json``, written once, and ``weights.safetensors``, replaced atomically."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fastvrf._files import write_atomically
from fastvrf._legacy.runs import upgraded_config
from fastvrf.data.generators import seeded
from fastvrf.data.io.files import read_tensors, write_tensors
from fastvrf.data.trained_classes import UnmarkedTraining
from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import feature_shape
from fastvrf.methods.method import Method, require_method
from fastvrf.methods.own_parts import allowing, is_own
from fastvrf.methods.registry import METHODS, NAMES, set_up
from fastvrf.runs.config import Config
from fastvrf.runs.extra_state import packed, unpacked
from fastvrf.runs.metrics import METRICS
from fastvrf.runs.pretrained import assemble

FORMAT = 6
RECORD, WEIGHTS, CHECKPOINT = "run.json", "weights.safetensors", "checkpoint.safetensors"


class Progress(NamedTuple):
    status: str  # training, finished, interrupted or diverged
    steps: int
    seconds: float


class KeptWeights(NamedTuple):
    weights: dict[str, Any]
    progress: Progress


class Run(NamedTuple):
    config: Config
    model: Method
    progress: Progress


def require_vacant(folder: Path, overwrite: bool) -> None:
    out, cure = named("out"), f"choose another {named('out')}, or add {named('overwrite', True)}"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out} {folder} is a file; it must be a folder")
    if not overwrite and any((folder / name).exists() for name in (RECORD, WEIGHTS)):
        raise InputError(f"{folder} already holds a run; {cure} or {named('resume', True)}")
    for path in (folder / CHECKPOINT, folder / METRICS):  # with no record, another program's
        if path.exists() and not overwrite:
            raise InputError(f"{path} would be replaced; {cure}")


def create_run(folder: Path, config: Config) -> None:
    require_vacant(folder, overwrite=False)
    folder.mkdir(parents=True, exist_ok=True)
    record = {"format": FORMAT, "config": asdict(config)}
    write_atomically(folder / RECORD, f"{json.dumps(record, indent=2)}\n".encode())


def save_weights(folder: Path, kept: KeptWeights) -> None:
    """The progress goes in the weights' own header, so that the two cannot disagree."""
    tensors, header = packed(kept.weights)
    header["progress"] = json.dumps(kept.progress._asdict())
    write_tensors(folder / WEIGHTS, tensors, header)


def read_weights(folder: Path) -> KeptWeights:
    with _reading_weights(folder):
        tensors, header = read_tensors(folder / WEIGHTS)
        return KeptWeights(unpacked(tensors, header), Progress(**json.loads(header["progress"])))


def load_run(folder: Path, backend: str | None = None, model: Method | None = None) -> Run:
    for name in (RECORD, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a run of fastvrf train: expected {folder / name}")
    config = read_config(folder / RECORD)
    with seeded(config.seed):  # loading leaves the caller's random numbers alone
        if model is None:
            model = assemble(config, backend, blank=True)
        else:
            _set_up_given(model, config, folder)
    weights, progress = read_weights(folder)
    with _reading_weights(folder):
        model.load_state_dict(weights)
    return Run(config, adopt(model, config), progress)


def adopt(model: Method, config: Config) -> Method:
    """Put the model in evaluation mode, and let it carry what its run knows of the data."""
    model.preprocessing, model._task_shape = config.preprocessing, config.shape
    model._trained_on = config.trained_on or ""
    is_unmarked = config.trained_on is None and config.dataset
    model._unmarked = UnmarkedTraining(config.origin, config.base_classes) if is_unmarked else None
    if len(config.input_shape) == 3 and config.pretrained is None:  # which would resize them
        model._image_shape = tuple(config.input_shape)
    return model.eval()


def _set_up_given(model: Method, config: Config, folder: Path) -> None:
    features = config.feature_shape or feature_shape(
        model.backbone, torch.zeros(2, *config.input_shape)
    )
    model._default_as_in(config)
    set_up(model, config, tuple(features))
    ours = NAMES.get(type(model)) if config.method in METHODS else None
    for name, value in {"method": ours, **(model._options() or {})}.items():
        theirs = getattr(config, name)
        if value is None or theirs in (None, value):
            continue
        if not _may_be_one_part(str(value), str(theirs), by_command=config.digests is None):
            raise InputError(f"the model's {name} is {value!r}, but {theirs!r} in {folder}")


def _may_be_one_part(given: str, stored: str, by_command: bool) -> bool:
    """A part may have moved to another module. A command may have named any variable."""
    same_name = given.partition(":")[2] == stored.partition(":")[2]
    return is_own(given) and is_own(stored) and (by_command or same_name)


def read_progress(folder: Path) -> Progress:
    """The run's status, with the steps and seconds at which its kept weights were reached."""
    return read_weights(folder).progress


def load_model(
    run: str | os.PathLike[str],
    model: Method | None = None,
    *,
    backend: str | None = None,
    modules: Iterable[str] = (),
) -> Method:
    """The model of a run folder, in evaluation mode. A run never makes code load.

    It has the run's ``input_shape`` and ``preprocessing``. Unless it is passed, it is on the CPU.

    Args:
        run: the folder that ``train`` or ``fastvrf train`` wrote.
        model: where the run has a method or a backbone of your own, a model that is made as the
            trained one was. It is given the weights.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the fastest.
        modules: those that may be imported, for a run whose command had ``module:Name``.

    Raises:
        ValueError: if the folder is not a whole run, or needs code that was not given.
    """
    if model is not None:
        require_method(model)
        if backend is not None:
            raise InputError("give backend to the model, or pass no model")
    with allowing([modules] if isinstance(modules, str) else modules):
        return load_run(Path(run), backend, model).model


def read_config(path: Path) -> Config:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] in range(1, FORMAT + 1):
            return Config.from_record(upgraded_config(record))
    except (LookupError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a run's record: {reason}") from error
    raise InputError(
        f"{path} has format {record['format']!r}, but this release reads formats 1 to {FORMAT}; "
        "upgrade fastvrf"
    )


@contextmanager
def _reading_weights(folder: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or is not of the model that {RECORD} describes"
        ) from error

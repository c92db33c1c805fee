"""The run folder: ``run.json``, written once, and ``weights.safetensors``, replaced atomically."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from fastvrf._files import write_atomically
from fastvrf._legacy import runs as legacy
from fastvrf.data.generators import seeded
from fastvrf.data.io.files import read_tensors, write_tensors
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method, require_method
from fastvrf.methods.own_parts import allowing, is_own
from fastvrf.methods.registry import name_of_method
from fastvrf.methods.spec import ModelSpec
from fastvrf.runs.assembly import assemble, build_as_in
from fastvrf.runs.config import Config
from fastvrf.runs.digests import Weights
from fastvrf.runs.extra_state import packed, unpacked
from fastvrf.runs.metrics import METRICS
from fastvrf.runs.record import RunRecord

FORMAT = 6
RECORD = "run.json"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"


class Progress(NamedTuple):
    status: str  # training, finished, interrupted or diverged
    steps: int
    seconds: float


class KeptWeights(NamedTuple):
    weights: Weights
    progress: Progress


class Run(NamedTuple):
    config: Config
    model: Method
    progress: Progress


def require_vacant(folder: Path, overwrite: bool) -> None:
    """Refuse a folder whose files a new run would replace, unless that is asked for."""
    out = named("out")
    cure = f"choose another {named('out')}, or add {named('overwrite', True)}"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out} {folder} is a file; it must be a folder")
    if not overwrite and any((folder / name).exists() for name in (RECORD, WEIGHTS)):
        raise InputError(f"{folder} already holds a run; {cure} or {named('resume', True)}")
    for path in (folder / CHECKPOINT, folder / METRICS):  # with no record, another program's
        if path.exists() and not overwrite:
            raise InputError(f"{path} would be replaced; {cure}")


def create_run(folder: Path, record: RunRecord) -> None:
    """Make the folder, and write its ``run.json``."""
    require_vacant(folder, overwrite=False)
    folder.mkdir(parents=True, exist_ok=True)
    content = {"format": FORMAT} | asdict(record)
    write_atomically(folder / RECORD, f"{json.dumps(content, indent=2)}\n".encode())


def save_weights(folder: Path, kept: KeptWeights) -> None:
    """Write the weights, with the progress in their header, so that the two cannot disagree."""
    tensors, header = packed(kept.weights)
    header["progress"] = json.dumps(kept.progress._asdict())
    write_tensors(folder / WEIGHTS, tensors, header)


def read_weights(folder: Path) -> KeptWeights:
    """Read a run's kept weights, and the progress at which they were reached."""
    with _reading_weights(folder):
        tensors, header = read_tensors(folder / WEIGHTS)
        return KeptWeights(unpacked(tensors, header), Progress(**json.loads(header["progress"])))


def load_run(folder: Path, backend: str | None = None, model: Method | None = None) -> Run:
    """Load a run's weights into ``model``, or into the model that its config describes."""
    for name in (RECORD, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a run of fastvrf train: expected {folder / name}")
    record = read_record(folder / RECORD)
    config = record.config
    with seeded(config.training.seed):  # loading leaves the caller's random numbers alone
        if model is None:
            model = assemble(config, backend, blank=True)
        else:
            build_as_in(model, config)
            _require_made_alike(model, config.model, folder)
    weights, progress = read_weights(folder)
    with _reading_weights(folder):
        model.load_state_dict(weights)
    adopt(model, record)
    return Run(config, model, progress)


def adopt(model: Method, record: RunRecord) -> None:
    """Put the model in evaluation mode, and let it carry what its run knows of the data."""
    config = record.config
    model.preprocessing = config.data.preprocessing
    model.trained_shape = config.training.shape
    model._trained_seed = config.training.seed
    model.trained_classes = record.trained_classes()
    is_resized = config.model.pretrained is not None
    if len(config.data.input_shape) == 3 and not is_resized:
        model.trained_image_shape = config.data.input_shape
    model.eval()


def _require_made_alike(model: Method, spec: ModelSpec, folder: Path) -> None:
    """Refuse a model of another of our methods, or with another option, than the run's."""
    ours = model.stored_options()
    method = name_of_method(type(model))
    if not is_own(method) and not is_own(spec.method):
        ours = {"method": method} | ours
    stored = {"method": spec.method} | spec.options
    for name, value in ours.items():
        theirs = stored.get(name, value)
        if _without_module(value) != _without_module(theirs):
            raise InputError(f"the model's {name} is {value!r}, but {theirs!r} in {folder}")


def _without_module(value: object) -> object:
    """Reduce a ``module:Name`` to its name, since a user's code may have moved."""
    return value.partition(":")[2] if isinstance(value, str) and is_own(value) else value


def read_progress(folder: Path) -> Progress:
    """Return the run's status, with the steps and seconds at which its kept weights were made."""
    return read_weights(folder).progress


def load_model(
    run: str | os.PathLike[str],
    model: Method | None = None,
    *,
    backend: str | None = None,
    modules: Iterable[str] = (),
) -> Method:
    """Load the model of a run folder, in evaluation mode. A run never makes code load.

    It has the run's ``input_shape`` and ``preprocessing``. Unless it is passed, it is on the CPU.

    Args:
        run: the folder that ``train`` or ``fastvrf train`` wrote.
        model: where the run has a method or a backbone of your own, a model that is made as the
            trained one was. It is given the weights, and the run's options where it has none.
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


def read_record(path: Path) -> RunRecord:
    """Read a ``run.json`` of any format that a release wrote."""
    try:
        content = json.loads(path.read_bytes())
        if content["format"] == FORMAT:
            return RunRecord.from_json(content)
        if content["format"] in legacy.FORMATS:
            return legacy.upgraded_record(content)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a run's record: {reason}") from error
    raise InputError(
        f"{path} has format {content['format']!r}, which this release does not read; if a later "
        "one wrote it, upgrade fastvrf"
    )


@contextmanager
def _reading_weights(folder: Path) -> Iterator[None]:
    """Turn a failure in the block into an ``InputError`` that names the file of weights."""
    try:
        yield
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or is not of the model that {RECORD} describes"
        ) from error

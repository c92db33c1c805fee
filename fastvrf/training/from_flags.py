"""Makes the tasks and the model that ``fastvrf train`` hands to ``train``."""

from pathlib import Path
from typing import NamedTuple

import torch

from fastvrf.data.datasets import DATASETS, IMAGE_SIZES, Origin, find_columns, resolve_origin
from fastvrf.data.episodes import Tasks
from fastvrf.data.generators import seeded
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method
from fastvrf.methods.options import Values, checked_value
from fastvrf.methods.own_parts import is_own
from fastvrf.methods.recipes import recipe, recipe_name
from fastvrf.methods.registry import (
    method_class,
    option_fields,
    options_needing_values,
    require_heeded,
)
from fastvrf.methods.spec import ModelSpec
from fastvrf.runs.assembly import assemble, make_model
from fastvrf.runs.config import Config, DataConfig, TrainingConfig
from fastvrf.runs.pretrained import describe_pretrained, is_pretrained
from fastvrf.training.resume import require_same_data, require_values

COLUMNS = ("group", "label", "ignore", "decimal")  # the flags that say how to read a table


class Job(NamedTuple):
    """The arguments of ``train``, and the recipe of a new run."""

    model: Method
    tasks: Tasks
    validation: Tasks | None
    recipe: Values


def new_job(
    dataset: str, data: Path | None, flags: Values, device: torch.device, backend: str | None
) -> Job:
    """Load a data set, and make the model that the flags and its recipe describe."""
    TrainingConfig.check(flags)  # before the data load, which can take long
    data_config, spec, values = new_parts(dataset, data, flags)
    tasks = load_split(data_config.origin, "train", device)
    with seeded(flags.get("seed", TrainingConfig.seed)):
        model = make_model(spec, data_config, backend)
        model.prepare(tasks, flags.get("preset", "default"))
    model.command_spec = spec
    _require_something_to_train(model, spec)
    validations = (values | flags).get("validations", TrainingConfig.validations)
    validation = _load_validation(data_config.origin, device) if validations else None
    return Job(model.to(device), tasks, validation, values)


def new_parts(
    dataset: str, data: Path | None, flags: Values
) -> tuple[DataConfig, ModelSpec, Values]:
    """Return the data and the model that the flags name, and their recipe. No task is loaded."""
    kind = method_class(flags.get("method", ModelSpec.method))
    require_heeded(kind, flags)
    origin = resolve_origin(dataset, **{name: flags[name] for name in COLUMNS if name in flags})
    origin = _in_folder(origin, data)._replace(**DataConfig.check(flags))
    source = origin.find()
    name = recipe_name(origin, source.has_classes, source.input_shape)
    values = recipe(name, kind.method_name, flags.get("preset", "default"))
    chosen = ModelSpec.check(values | flags)
    if is_pretrained(chosen["backbone"]):
        chosen["backbone"], chosen["pretrained"] = describe_pretrained(
            chosen["backbone"], chosen.get("backbone_size"), chosen.get("backbone_dtype")
        )
        is_own_folder = name == "folder" and Path(origin.dataset).is_dir()
        if is_own_folder and origin.image_size is None:  # a benchmark keeps its protocol's size
            side = min(max(chosen["pretrained"]["image_size"], IMAGE_SIZES[0]), IMAGE_SIZES[-1])
            origin = origin._replace(image_size=side)
    given = {name: values[name] for name in options_needing_values(kind) if name in values}
    given |= _method_options(flags)
    return _data_config(origin), ModelSpec(**chosen, given_options=given), values


def resumed_job(
    config: Config, data: Path | None, device: torch.device, backend: str | None, blank: bool
) -> Job:
    """Load a run's data, and make its model. A ``blank`` one will get a checkpoint's weights."""
    origin = _in_folder(config.data.origin, data)
    require_same_data(config.data, _data_config(origin))
    tasks = load_split(origin, "train", device)
    with seeded(config.training.seed):
        model = assemble(config, backend, blank=blank)
    model.command_spec = config.model
    validation = _load_validation(origin, device) if config.training.validations else None
    return Job(model.to(device), tasks, validation, recipe={})


def require_agreement(config: Config, dataset: str, flags: Values) -> None:
    """Refuse a data set or a flag that contradicts the run to resume."""
    had = config.data.dataset
    if dataset != had and (dataset in DATASETS or not _is_same_path(dataset, had)):
        raise InputError(f"the data set is {dataset}, but the run to resume is of {had}")
    _require_same_columns(config.data, dataset, flags)
    spec = config.model
    wanted = flags | _method_options(flags)
    if spec.pretrained and _is_same_path(flags.get("backbone", ""), spec.backbone):
        wanted["backbone"] = spec.backbone
    stored = vars(config.data) | vars(spec) | vars(config.training)
    require_values(stored | spec.options | spec.given_options, wanted)
    require_heeded(method_class(spec.method), flags)


def load_split(origin: Origin, split: str, device: torch.device) -> Tasks:
    """Load one split, which carries its origin as those of ``load_dataset`` do."""
    tasks = origin.find().load(Path(origin.data) if origin.data else None, split, device)
    vars(tasks)["origin"] = origin
    return tasks


def _load_validation(origin: Origin, device: torch.device) -> Tasks:
    try:
        return load_split(origin, "val", device)
    except InputError as error:
        raise InputError(f"{error}; {named('validate', False)} needs no val split") from error


def _in_folder(origin: Origin, data: Path | None) -> Origin:
    """Return the origin with this folder of benchmarks, if one was given."""
    return origin._replace(data=str(data.absolute())) if data else origin


def _data_config(origin: Origin) -> DataConfig:
    """Describe a data set from its headers alone, which do not tell its number of classes."""
    source = origin.find()
    return DataConfig(
        **origin._asdict(),
        input_shape=source.input_shape,
        has_classes=source.has_classes,
        outputs=source.outputs,
    )


def _method_options(flags: Values) -> Values:
    """Return the flags that are a method's own options, checked. A ``module:Name`` stays a name."""
    fields = option_fields()
    return {
        name: value if is_own(str(value)) else checked_value(fields[name], value)
        for name, value in flags.items()
        if name in fields
    }


def _require_something_to_train(model: Method, spec: ModelSpec) -> None:
    if any(weight.requires_grad for weight in model.parameters()):
        return
    method = named("method", spec.method)
    if spec.freeze:
        raise InputError(f"{named('freeze')} leaves {method} nothing to train")
    raise InputError(
        f"{named('backbone', spec.backbone)} leaves {method} nothing to train; "
        f"try {named('backbone', 'linear')} or mlp"
    )


def _require_same_columns(data: DataConfig, dataset: str, flags: Values) -> None:
    """Refuse a flag that would choose other columns of a table than the run has."""
    typed = {name: flags[name] for name in COLUMNS if name in flags}
    if not typed:
        return
    had = data.columns or {}
    asked: Values = {"group": had.get("group"), "label": had.get("label")} | typed
    found = find_columns(dataset, **asked) or {}
    for name in typed:
        key = "features" if name == "ignore" else name
        if found.get(key) != had.get(key):
            raise InputError(f"{named(name)} differs from that of the run to resume; leave it out")


def _is_same_path(path: str, other: str) -> bool:
    return bool(path) and Path(path).resolve() == Path(other).resolve()

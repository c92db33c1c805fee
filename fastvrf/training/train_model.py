"""``train``: meta-training of a model that the user has made."""

import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from fastvrf._progress import note
from fastvrf.data.classes import ClassTasks, RegressionTasks
from fastvrf.data.episodes import Tasks, require_tasks
from fastvrf.data.generators import seeded
from fastvrf.data.trained_classes import class_marks
from fastvrf.errors import InputError
from fastvrf.evaluation.scoring import describe_figures
from fastvrf.methods.data_spec import DataSpec, describe, first_weight
from fastvrf.methods.method import Method, require_method
from fastvrf.methods.own_parts import name_of
from fastvrf.methods.registry import NAMES, OPTIONS, build_model, set_up
from fastvrf.nn.backbones import BACKBONES, Backbone
from fastvrf.runs.config import MAX_SEED, NOTED, Config, require_range
from fastvrf.runs.folder import adopt, load_model
from fastvrf.runs.metrics import best_validation
from fastvrf.training import digests
from fastvrf.training.display import describe_length, training_display
from fastvrf.training.loop import Callback
from fastvrf.training.recipes import recipe_for, require_heeded, within
from fastvrf.training.resume import is_finished, require_values, stored_config
from fastvrf.training.trainer import Trainer

Model = TypeVar("Model", bound=Method)
SPELLINGS = {"batch_size": "tasks", "optimizer": "optimiser"}
SETTINGS = (
    *("batch_size", "optimizer", "optimiser", "learning_rate", "backbone_rate", "schedule"),
    *("weight_decay", "clip", "turns", "augment", "standardize", "validations", "bf16"),
)


def train(
    model: Model,
    tasks: Tasks,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    way: int | None = None,
    shot: int | None = None,
    queries: int | None = None,
    validation: Tasks | None = None,
    out: str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callback] = (),
    seed: int = 0,
    preset: str = "default",
    resume: bool | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    graph: bool = False,
    progress: bool = True,
    **options: Any,
) -> Model:
    """Meta-train the model in place, and return it in evaluation mode.

    What is not given follows the data set's recipe: for tasks of your own, 2,000 steps of AdamW.
    Ctrl-C leaves the model, and ``out``, with the last good weights.

    Args:
        model: a method on a backbone, such as ``DKT(backbone)``.
        tasks: from ``load_dataset``, ``ClassTasks`` or ``RegressionTasks``.
        steps: train for this many steps.
        minutes: train for this long, in place of ``steps``.
        way: the classes in a task.
        shot: the support points of each class, or of a regression task.
        queries: the queries of each class, or of a regression task.
        validation: other classes or groups. The weights that score best on them are kept.
        out: a run folder to write, with checkpoints. The same call again goes on from the last;
            one with other settings, inputs or starting weights is refused.
        callbacks: each is called with every record of the metrics: ``step``, ``seconds``, and
            either ``losses`` and ``learning_rate`` or ``validation``. Returning True stops.
        seed: decides the tasks, the random draws, and the parameters that are not yet made. It
            covers torch's, NumPy's and Python's generators, which are left as they were.
        preset: the recipe to start from, ``"default"`` or ``"paper"``.
        resume: True takes what is not given from the run in ``out``; False never resumes.
        overwrite: replace the run in ``out``.
        device: where to move the model; by default it stays where it is.
        graph: replay each step as a CUDA graph.
        progress: show it on standard error.
        **options: ``batch_size`` (tasks in a step), ``optimizer`` (``"adamw"`` or ``"muon"``),
            ``learning_rate``, ``backbone_rate``, ``schedule``, ``weight_decay``, ``clip``,
            ``turns``, ``augment``, ``standardize``, ``validations`` and ``bf16``.

    Raises:
        ValueError: for an argument that does not suit the data, or a loss that is not finite.

    Example:
        >>> from fastvrf.data import load_dataset
        >>> from fastvrf.methods import DKT
        >>> model = DKT(torch.nn.Linear(1, 8), covariance="rbf")
        >>> train(model, load_dataset("sine"), steps=3, progress=False).input_shape
        (1,)
    """
    require_method(model)
    require_tasks("tasks", tasks)
    if validation is not None:
        require_tasks("validation", validation)
    elif options.get("validations"):
        raise InputError("validations needs tasks to validate on; give them as validation")
    if resume and (overwrite or out is None):
        raise InputError("resume needs a run in out, and cannot go with overwrite")
    given = _settings(options, steps=steps, minutes=minutes, way=way, shot=shot, queries=queries)
    given |= _typed({"seed": seed}) | ({"validations": 0} if validation is None else {})
    require_range("seed", seed, 0, MAX_SEED)
    where = first_weight(model.to(device) if device is not None else model).device
    with seeded(seed, where):
        folder = None if out is None else Path(out)
        stored = stored_config(folder) if folder and not overwrite and resume is not False else None
        if stored:
            model._default_as_in(stored)
        given_weights = digests.weights_digest(model) if folder else None
        data = describe(model.backbone, tasks)
        model._prepare(data)
        if validation is not None:
            model._prepare_for(validation)  # which refuses tasks of the other kind
        config, facts = _config(model, data, tasks, preset, given)
        _warn_of(model, tasks, config, given)
        if stored:
            require_values(stored, {**facts, **given} if resume else _comparable(config), "")
        if folder:
            config = replace(
                config,
                digests=digests.call_digests(model, tasks, validation),
                input_digests=digests.input_digests(tasks, validation),
                # As it was given and as it is built, since a refused call leaves it built.
                weight_digests=[given_weights, digests.weights_digest(model)],
            )
        config = replace(config, trained_on=_trained_on(model, tasks, config, bool(folder)))
        if folder and stored:
            digests.require_same_start(model, stored, config, folder, bool(resume))
            config = stored
            if is_finished(folder):
                warnings.warn(f"{out} has finished, so its weights are loaded", stacklevel=2)
                load_model(folder, model)
                return model
        set_up(model, config, data.feature_shape)
        trainer = Trainer(model, tasks, config, validation)
        with ExitStack() as stack:
            if folder:
                stack.enter_context(trainer.writing(folder, stored, overwrite))
            if progress:
                note(f"Training {type(model).__name__} for {describe_length(config)}.")
            report = stack.enter_context(training_display()) if progress else None
            last = trainer.train(report, callbacks=callbacks, graph=graph)
    if progress and (best := best_validation(last.records)):
        note(f"Kept step {best['step']:,}. Validation: {describe_figures(best['validation'])}")
    adopt(model, config)._turns = 1  # they need the sampler's order, which other episodes may lack
    if last.progress.status == "interrupted" and not trainer.stopped_by_callback:
        raise KeyboardInterrupt
    return model


def _settings(options: dict[str, Any], **sizes: Any) -> dict[str, Any]:
    """By the names of ``Config``'s fields, and in their types."""
    for name in options:
        if name not in SETTINGS:
            cure = "give it to the model" if name in (*OPTIONS, "backend", "dropout") else None
            raise TypeError(f"train takes no {name}; {cure or 'it takes ' + ', '.join(SETTINGS)}")
    given = {SPELLINGS.get(name, name): x for name, x in (sizes | options).items() if x is not None}
    return _typed(given)


def _typed(options: dict[str, Any]) -> dict[str, Any]:
    """With Python's numbers for NumPy's, and 1.0 for 1 where ``Config`` wants a float."""
    reals = {field.name for field in fields(Config) if field.type in (float, float | None)}

    def typed(name: str, value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, Real):
            return value
        return int(value) if isinstance(value, Integral) and name not in reals else float(value)

    return {name: typed(name, value) for name, value in options.items()}


def _config(
    model: Method, data: DataSpec, tasks: Tasks, preset: str, given: dict[str, Any]
) -> tuple[Config, dict[str, Any]]:
    """The run's config, and the part of it that follows from the model and the data."""
    kind, origin = type(model), getattr(tasks, "origin", None)
    facts = {"input_shape": data.input_shape, "has_classes": data.has_classes}
    facts |= {"outputs": data.outputs, "base_classes": data.base_classes}
    facts |= {"method": NAMES.get(kind) or name_of(kind), **_typed(model._options() or {})}
    facts |= {"backbone": name_of(type(model.backbone)), "skip": False, "latent": None}
    drops = [part.p for part in model.modules() if isinstance(part, nn.Dropout | nn.Dropout2d)]
    facts |= {"dropout": float(max(drops, default=0)), "feature_shape": list(data.feature_shape)}
    if (units := model._standardizer()) and units.changes_inputs:
        facts["standardize"] = True
    require_heeded(kind, given)
    config = within(recipe_for(origin, kind, preset, facts | given), tasks, given)
    if ours := _our_backbone(model, config):
        facts |= {"backbone": ours, "feature_shape": None}
        config = replace(config, backbone=ours, feature_shape=None)
    if not isinstance(tasks, ClassTasks):
        del facts["base_classes"]
    return config, facts | {"dataset": config.dataset}


def _our_backbone(model: Method, config: Config) -> str | None:
    """Its name, if the config alone would then make this model again."""
    ours = type(model) in NAMES and isinstance(model.backbone, Backbone)
    for name in BACKBONES if ours and model._options() is not None else ():
        spec = replace(config, backbone=name)
        try:
            with torch.device("meta"):  # where its size costs nothing
                if repr(build_model(spec).backbone) == repr(model.backbone):
                    return name
        except InputError:  # it does not take such inputs
            continue
    return None


def _trained_on(model: Method, tasks: Tasks, config: Config, stores: bool) -> str:
    """Tasks that were made in Python get marks only for a run, as they take a pass to make."""
    if config.dataset or stores:
        return class_marks(tasks, config.dataset, model._trained_on)
    return model._trained_on


def _comparable(config: Config) -> dict[str, Any]:
    """All but where the data lay, and what a run notes of itself."""
    names = [field.name for field in fields(config) if field.name not in ("data", *NOTED)]
    return {name: getattr(config, name) for name in names}


def _warn_of(model: Method, tasks: Tasks, config: Config, given: dict[str, Any]) -> None:
    if config.dataset and (split := getattr(tasks, "split", "train")) != "train":
        warnings.warn(f"training on the {split} split spoils its scores", stacklevel=3)
    has_units = config.standardize or model._scales_targets() or model._standardizer()
    if isinstance(tasks, RegressionTasks) and not has_units and "standardize" not in given:
        size = float(tasks.targets.square().mean().sqrt())
        if not 0.05 < size < 20:
            message = f"the targets are of size {size:.2g}, and the methods suit those near 1"
            warnings.warn(f"{message}; add standardize=True", stacklevel=3)

"""``train``: meta-training of a model that the user has made."""

import os
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch

from fastvrf.data.classes import RegressionTasks
from fastvrf.data.episodes import Tasks, require_tasks
from fastvrf.data.generators import seeded
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method, require_method
from fastvrf.methods.options import Values, without_none
from fastvrf.methods.placement import first_weight
from fastvrf.methods.registry import option_fields
from fastvrf.runs.config import Config, TrainingConfig
from fastvrf.runs.folder import adopt, load_model
from fastvrf.training.display import Monitor, ProgressMonitor
from fastvrf.training.loop import Callback
from fastvrf.training.plan import TrainingCall
from fastvrf.training.resume import is_finished, stored_record
from fastvrf.training.trainer import Trainer

Model = TypeVar("Model", bound=Method)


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
    seed: int | None = None,
    preset: str | None = None,
    precision: str | None = None,
    resume: bool | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    graph: bool = False,
    progress: bool | Monitor = True,
    **options: Any,
) -> Model:
    """Meta-train the model in place, and return it in evaluation mode.

    What is not given, here or to the model, follows the data set's recipe, as in ``fastvrf train``.
    For tasks of your own that is 2,000 steps of AdamW.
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
        seed: decides the tasks, the random draws, and the parameters that are not yet made; by
            default 0. It covers torch's, NumPy's and Python's generators, and restores them.
        preset: the recipe to start from: ``"default"``, or ``"paper"`` for the published one.
        precision: ``"full"``, or ``"fast"`` for fewer bits in the products with random features,
            for this training and its validations; by default the model's own.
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
    if resume and (overwrite or out is None):
        raise InputError("resume needs a run in out, and cannot go with overwrite")
    options |= {"steps": steps, "minutes": minutes, "way": way, "shot": shot, "queries": queries}
    options |= {"seed": seed, "preset": preset, "precision": precision}
    given = _given_options(options, model, validation)
    if device is not None:
        model.to(device)
    folder = None if out is None else Path(out)
    stored = stored_record(folder) if folder and not overwrite and resume is not False else None
    unset_seed = stored.config.training.seed if stored else TrainingConfig.seed
    monitor = _monitor_for(progress)

    with seeded(given.get("seed", unset_seed), first_weight(model).device):
        call = TrainingCall(model, tasks, validation, given, folder)
        record = call.go_on_with(stored, insists=bool(resume)) if stored else call.begin()
        _warn_of_tasks(call, record.config)
        if folder and stored and is_finished(folder):
            warnings.warn(f"{out} has finished, so its weights are loaded", stacklevel=2)
            load_model(folder, model)
            return model
        trainer = Trainer(model, tasks, record, validation, graph)
        with trainer.writing(folder, bool(stored), overwrite) if folder else nullcontext():
            monitor.starting(trainer)
            trainer.embed_once()
            with monitor.running() as report:
                last = trainer.train(report, monitor.wants_stop, callbacks)

    adopt(model, record)
    monitor.ended(last)
    if last.progress.status == "interrupted" and not trainer.stopped_by_callback:
        raise KeyboardInterrupt
    return model


def _given_options(options: Values, model: Method, validation: Tasks | None) -> Values:
    """Return the options that the call sets, checked, with those that its other arguments fix."""
    for name in options:
        if name in (*option_fields(), "backend", "dropout"):
            raise TypeError(f"train takes no {name}; give it to the model")
        if name not in TrainingConfig.names():
            raise TypeError(f"train takes no {name}; it takes {', '.join(TrainingConfig.names())}")
    given = TrainingConfig.check(without_none(options))
    if validation is None:
        if given.get("validations"):
            raise InputError("validations needs tasks to validate on; give them as validation")
        given["validations"] = 0
    if model.standardizer and model.standardizer.changes_inputs:
        given.setdefault("standardize", True)
    return given


def _monitor_for(progress: bool | Monitor) -> Monitor:
    if isinstance(progress, Monitor):
        return progress
    return ProgressMonitor() if progress else Monitor()


def _warn_of_tasks(call: TrainingCall, config: Config) -> None:
    """Warn of training on a held-out split, and of targets that are far from unit size."""
    split = getattr(call.tasks, "split", "train")
    if config.data.dataset and split != "train":
        warnings.warn(f"training on the {split} split spoils its scores", stacklevel=3)
    model = call.model
    has_units = config.training.standardize or model.scales_targets() or model.standardizer
    if has_units or "standardize" in call.given or not isinstance(call.tasks, RegressionTasks):
        return
    size = float(call.tasks.targets.square().mean().sqrt())
    if not 0.05 < size < 20:
        message = f"the targets are of size {size:.2g}, and the methods suit those near 1"
        warnings.warn(f"{message}; add {named('standardize', True)}", stacklevel=3)

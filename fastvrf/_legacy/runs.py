"""The ``run.json`` of earlier formats, as today's record.

0.1.0 wrote format 2, and 0.2.0 format 5. Format 1 is older, but both read it, and copied it into
the fitted models of such a run. All three have one flat ``config``, with every method's options.
"""

import copy
import inspect
import math
from dataclasses import dataclass
from pathlib import Path

import torch

from fastvrf._legacy.norms import is_in_subclass
from fastvrf._legacy.run_digests import printed_model_digests
from fastvrf._progress import note
from fastvrf.data.classes import ClassTasks, RegressionTasks
from fastvrf.data.datasets import DATASETS, Origin
from fastvrf.data.episodes import Tasks
from fastvrf.data.trained_classes import TrainedClasses, class_marks
from fastvrf.errors import InputError
from fastvrf.methods.checks import require_choice
from fastvrf.methods.metavrf import MetaVRF
from fastvrf.methods.method import Method
from fastvrf.methods.options import Values, without_none
from fastvrf.methods.own_parts import is_own
from fastvrf.methods.registry import METHODS, method_class
from fastvrf.methods.spec import ModelSpec
from fastvrf.nn.pretrained import with_hub_names
from fastvrf.runs.config import Config, DataConfig, TrainingConfig
from fastvrf.runs.digests import Weights, kept_weights_digest
from fastvrf.runs.record import RunRecord

FORMATS = (1, 2, 5)
RENAMED = {"normalise": "normalize", "optimiser": "optimizer", "tasks": "batch_size"}
# What a config meant by leaving a field out. Today's defaults may differ.
ABSENT_DATA: Values = {"levels": None}  # see images.py
ABSENT_OPTIONS: Values = {
    "hadamard": False,
    "context": "cell",
    "prior": "concat",
    "infer": True,
    "focus": False,
    "prototypes": False,
    "see_targets": False,
    "spectra": 1,
    "weigh_ridges": False,
    "covariance": None,
    "adapt_variance": False,
    "inner_steps": 5,
    "inner_rate": 0.01,
}
ABSENT_TRAINING: Values = {
    "turns": 1,
    "standardize": False,
    "optimizer": "adamw",
    "schedule": "one-cycle",
    "backbone_rate": 1.0,
    "clip": 0.0,
    "validations": 1,
}
OPTIONS = ("bases", "normalize", "resample", "kl_weight", *ABSENT_OPTIONS)
# Only the command adapted these to a pretrained backbone, so a call's unset ones may differ now.
NOW_IMPLIED = ("optimizer", "augment", "backbone_rate")


class UnmarkedClasses(TrainedClasses):
    """The classes of a run that stored no marks: those of its train split, as that is now."""

    def __init__(self, origin: Origin, count: int | None) -> None:
        super().__init__()
        self.origin = origin
        self.count = count  # None in regression

    def marks_for(self, dataset: str, data: str | Path | None) -> str:
        own = self.origin.dataset
        if dataset == own and own in DATASETS and self.count:  # whose splits are fixed, and apart
            return ""
        folders = (Path(place) for place in (data, self.origin.data) if place)
        folder = next(filter(Path.exists, folders), None)
        try:
            tasks = self.origin.find().load(folder, "train", torch.device("cpu"))
        except InputError:
            note(f"Without the train split of {own}, it is not checked that these classes are new.")
            return ""
        if dataset != own or not isinstance(tasks, ClassTasks):
            return class_marks(tasks, own)
        if self.count not in (None, len(tasks.names)):
            raise InputError(
                f"the train split of {own} has {len(tasks.names):,} classes, but the run was "
                f"trained on {self.count:,}, so another split may now hold some of those; "
                "restore it, or score new classes from a folder or file of their own"
            )
        return ""


@dataclass(frozen=True, kw_only=True)
class ReleasedRecord(RunRecord):
    """A run that noted neither its classes nor its first weights, and drew its tasks otherwise."""

    def trained_classes(self) -> TrainedClasses:
        data = self.config.data
        return UnmarkedClasses(data.origin, data.base_classes) if data.dataset else TrainedClasses()

    def as_drawn(self, tasks: Tasks) -> Tasks:
        """Return tasks that draw a key for every class or group, however many there are."""
        if isinstance(tasks, ClassTasks | RegressionTasks):
            tasks = copy.copy(tasks)
            tasks.most_keys = math.inf
        return tasks

    def digest_of_model(self, model: Method) -> str:
        digests = printed_model_digests(model)
        stored = self.digests.get("model")
        return next((digest for digest in digests if digest == stored), digests[0])

    def began_with(self, model: Method, weight_digests: list[str], kept: Weights | None) -> bool:
        """Return whether the backbone's frozen weights, which never change, are the run's."""
        if kept is None:
            return True
        weights = model.backbone.named_parameters("backbone")
        frozen: Weights = {
            name: x for name, x in weights if not (x.requires_grad or is_in_subclass(name))
        }
        frozen = with_hub_names(model, frozen)
        theirs = {name: kept.get(name) for name in frozen}
        return kept_weights_digest(model, frozen) == kept_weights_digest(model, theirs)


def upgraded_record(content: Values) -> RunRecord:
    """Return today's record for the JSON of an earlier format."""
    flat = ABSENT_DATA | ABSENT_OPTIONS | ABSENT_TRAINING
    flat |= {RENAMED.get(name, name): value for name, value in content["config"].items()}
    if content["format"] == 1:
        require_choice("the data set", flat["dataset"], DATASETS)
        source = DATASETS[flat["dataset"]]
        flat |= {"input_shape": source.input_shape, "has_classes": source.has_classes}
    # Every paper's recipe had a constant rate, but so had one default.
    flat["preset"] = None if flat["schedule"] == "constant" else "default"
    config = Config(
        DataConfig(**DataConfig.pick(flat)),
        _model_spec(flat),
        TrainingConfig(**TrainingConfig.pick(flat)),
    )
    given = [name for name in TrainingConfig.names() if name not in NOW_IMPLIED]
    return ReleasedRecord(config=config, given=given, digests=flat.get("digests") or {})


def _model_spec(flat: Values) -> ModelSpec:
    """Sort the options of all methods into those that the run's method was given, and had."""
    options = without_none({name: flat[name] for name in OPTIONS})
    given: Values = {}
    by_command = flat.get("digests") is None
    if flat["method"] in METHODS:
        options = METHODS[flat["method"]].Options.pick(options)
    if flat["method"] == "dkt":
        options.setdefault("covariance", "bncossim" if flat["has_classes"] else "spectral")
    if by_command and is_own(flat["method"]):
        given = _passed_to(flat["method"], options)
        options = {}
    elif by_command and is_own(options.get("covariance")):  # as it was typed
        given = {"covariance": options.pop("covariance")}
    return ModelSpec(**ModelSpec.pick(flat), given_options=given, options=options)


def _passed_to(method: str, options: Values) -> Values:
    """Return the options that the command gave a user's method. The rest had no effect on it."""
    try:
        kind = method_class(method)
    except InputError:  # it may not be imported, so the model will not be made from its name
        return {}
    parameters = inspect.signature(kind).parameters
    if issubclass(kind, MetaVRF) and "options" in parameters:
        return kind.Options.pick(options)
    named = (name.replace("normalise", "normalize") for name in parameters)
    return {name: options[name] for name in named if name in options}

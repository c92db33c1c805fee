"""Turns a call of ``train`` into the record of its run, and builds the model on the way."""

from dataclasses import dataclass, replace
from pathlib import Path

from fastvrf.data.episodes import Tasks
from fastvrf.data.trained_classes import class_marks
from fastvrf.methods.data_spec import DataSpec, describe
from fastvrf.methods.method import Method
from fastvrf.methods.options import Values
from fastvrf.runs import digests
from fastvrf.runs.config import Config, TrainingConfig
from fastvrf.runs.record import RunRecord
from fastvrf.training import resume
from fastvrf.training.description import data_config, model_spec, with_backbone_named
from fastvrf.training.options import settle_training


@dataclass(frozen=True)
class TrainingCall:
    """What one call of ``train`` was given.

    Attributes:
        given: the training options that its user set.
        folder: the run folder to write, if any. Only then are digests worth their cost.
    """

    model: Method
    tasks: Tasks
    validation: Tasks | None
    given: Values
    folder: Path | None

    def begin(self) -> RunRecord:
        """Build the model, and return the record of a new run."""
        given_weights = self._weight_digests()
        shapes = describe(self.model.backbone, self.tasks)
        self.model.build_by_preset(self.tasks, shapes, self._preset)
        training = settle_training(self.given, self._recipe(shapes), self.model, self.tasks)
        record = self._record(shapes, training, given_weights)
        marks = self.model.trained_classes.marks
        if record.config.data.dataset or self.folder:  # they take a pass over the tasks to make
            marks = class_marks(self.tasks, record.config.data.dataset, marks)
        return replace(record, trained_on=marks)

    def go_on_with(self, stored: RunRecord, insists: bool) -> RunRecord:
        """Build the model as the stored run's, and return its record, unless the call differs.

        What the run took from its recipe, it keeps, even if the recipe has changed since. What its
        user gave must be given again, unless the call ``insists``.
        """
        assert self.folder is not None
        given_weights = self._weight_digests()
        shapes = describe(self.model.backbone, self.tasks)
        resume.require_same_data(stored.config.data, data_config(self.tasks, shapes))
        values = self._recipe(shapes)
        spec = stored.config.model
        resume.require_values(vars(stored.config.training), self.given)
        inherited = spec.options
        if not insists:  # what was given then and is unset now must be what the recipe has
            anew = vars(settle_training(self.given, values, self.model, self.tasks))
            given_then = {name: x for name, x in anew.items() if name in stored.given}
            resume.require_values(vars(stored.config.training), given_then)
            inherited = {name: x for name, x in inherited.items() if name not in spec.given_options}
        self.model.build_from(shapes, values, inherited)
        call = self._record(shapes, stored.config.training, given_weights)
        resume.require_same_model(spec, call.config.model)
        resume.require_same_start(stored, call, self.model, self.folder, insists)
        return stored

    @property
    def _preset(self) -> str:
        return self.given.get("preset", "default")

    def _recipe(self, shapes: DataSpec) -> Values:
        return self.model.recipe_for(self.tasks, shapes, self._preset)

    def _record(
        self, shapes: DataSpec, training: TrainingConfig, given_weights: list[str]
    ) -> RunRecord:
        """Describe the call, once the model is built."""
        config = Config(data_config(self.tasks, shapes), model_spec(self.model, shapes), training)
        if self.folder is None:
            return RunRecord(config=config)
        found = digests.data_digests("tasks", self.tasks)
        if self.validation is not None:
            found |= digests.data_digests("validation", self.validation)
        return RunRecord(
            config=with_backbone_named(config, self.model),
            given=list(self.given),
            digests=found | {"model": digests.model_digest(self.model)},
            # As it was given and as it is built, since a refused call leaves it built.
            weight_digests=given_weights + self._weight_digests(),
        )

    def _weight_digests(self) -> list[str]:
        return [digests.weights_digest(self.model)] if self.folder else []

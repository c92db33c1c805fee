"""The content of ``run.json``: a run's config, and what the run began with."""

from dataclasses import dataclass, field
from typing import Self

from fastvrf.data.episodes import Tasks
from fastvrf.data.trained_classes import TrainedClasses
from fastvrf.methods.method import Method
from fastvrf.methods.options import CheckedRecord, Values
from fastvrf.runs.config import Config
from fastvrf.runs.digests import Weights, kept_weights_digest, model_digest


@dataclass(frozen=True, kw_only=True)
class RunRecord(CheckedRecord):
    """A config, with what tells whether a later call is the same one.

    Attributes:
        given: the names of the training options that the user gave. The rest are the recipe's.
        digests: of the data and of the model's layers, by what they are of.
        weight_digests: of the first weights, before and after the model was built.
        trained_on: the marks of the run's classes or groups, and of earlier trainings'.
    """

    config: Config
    given: list = field(default_factory=list)
    digests: dict = field(default_factory=dict)
    weight_digests: list = field(default_factory=list)
    trained_on: str = ""

    @classmethod
    def from_json(cls, content: Values) -> Self:
        """Read what ``dataclasses.asdict`` gave."""
        values = cls.pick(content)
        values["config"] = Config.from_json(content["config"])
        return cls(**values)

    def trained_classes(self) -> TrainedClasses:
        """Return the classes or groups that the run's model must not be scored on as new ones."""
        return TrainedClasses(self.trained_on)

    def as_drawn(self, tasks: Tasks) -> Tasks:
        """Return the tasks in the form that draws this run's episodes."""
        return tasks

    def digest_of_model(self, model: Method) -> str:
        """Return a model's digest, made in the way that this record's was."""
        return model_digest(model)

    def began_with(self, model: Method, weight_digests: list[str], kept: Weights | None) -> bool:
        """Return whether a model came with the run's first weights, or with those that it kept.

        Args:
            model: the one that is to go on with the run.
            weight_digests: of its weights, before and after it was built.
            kept: the run's weights, if it has saved any.
        """
        if set(self.weight_digests) & set(weight_digests):
            return True
        return kept is not None and kept_weights_digest(model, kept) in weight_digests

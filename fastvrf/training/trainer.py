"""One training, from its config and data to its run folder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import torch

from fastvrf import _distributed as distributed
from fastvrf.data.classes import ClassTasks, RegressionTasks, drawn_by_keys
from fastvrf.data.datasets import DATASETS
from fastvrf.data.episodes import Tasks
from fastvrf.data.generators import seeded
from fastvrf.data.inputs import digest
from fastvrf.data.trained_classes import class_marks
from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import first_weight
from fastvrf.methods.method import Method
from fastvrf.nn.pretrained import with_hub_names, with_installed_names
from fastvrf.runs.checkpoint import Checkpoint
from fastvrf.runs.config import Config
from fastvrf.runs.folder import CHECKPOINT, RECORD, Progress, read_progress, require_vacant
from fastvrf.runs.metrics import METRICS, Record, best_validation, read_metrics
from fastvrf.runs.pretrained import assemble, embedded_if_frozen
from fastvrf.runs.writer import RunWriter, reserved
from fastvrf.training import digests, loop
from fastvrf.training.recipes import Options, within
from fastvrf.training.resume import is_finished, starting_point, stored_config
from fastvrf.training.validation import Validation


class Summary(NamedTuple):
    progress: Progress  # of the whole run, which may have gone past its best
    best: Record | None

    @classmethod
    def of(cls, progress: Progress, records: Sequence[Record]) -> "Summary":
        if records:
            progress = progress._replace(steps=records[-1]["step"], seconds=records[-1]["seconds"])
        return cls(progress, best_validation(records))


def summary(folder: Path) -> Summary:
    """Of a finished run."""
    records = read_metrics(folder) if (folder / METRICS).is_file() else []
    return Summary.of(read_progress(folder), records)


class Trainer:
    """Checks the model and its data, which writes nothing; then trains, perhaps in ``writing``."""

    def __init__(self, model: Method, tasks: Tasks, config: Config, held_out: Tasks | None) -> None:
        tasks.check(config.shape)
        if not any(weight.requires_grad for weight in model.parameters()):
            raise InputError(f"this {type(model).__name__} has no parameters to train")
        self.model, self.tasks, self.config = model, tasks, config
        self.device = first_weight(model).device
        self.validation = None
        if held_out is not None and config.validations:
            self.validation = Validation.plan(model, held_out, config)
        if config.standardize and not isinstance(tasks, RegressionTasks):
            raise InputError(f"{named('standardize')} is for regression tasks of your own")
        self.start: Checkpoint | None = None
        self.writer: RunWriter | None = None
        self.stopped_by_callback = False

    @classmethod
    def from_config(
        cls,
        config: Config,
        data: Path | None,
        device: torch.device,
        backend: str | None,
        blank: bool = False,
        given: Options | None = None,
    ) -> Self:
        """Load the data and make the model.

        Args:
            blank: the weights will all come from a checkpoint.
            given: for a new run, its options, which must not give way to a user's groups.
        """
        if data is None and config.data is not None:
            data = Path(config.data)
        source = config.origin.find()
        if source.input_shape != config.input_shape:
            raise InputError(
                f"{config.dataset} has inputs of shape {list(source.input_shape)}, but had "
                f"{list(config.input_shape)} when the run began; restore it, or start anew"
            )
        tasks = source.load(data, "train", device)
        if given is not None and isinstance(tasks, RegressionTasks):
            config = within(config, tasks, given)
        tasks.check(config.shape)
        if isinstance(tasks, ClassTasks):
            config = _with_classes(config, len(tasks.names))
        with seeded(config.seed):
            model = assemble(config, backend, blank=blank)
        trainer = cls(model.to(device), tasks, config, None)
        if config.validations:
            try:
                held_out = source.load(data, "val", device)
                trainer.validation = Validation.plan(trainer.model, held_out, config)
            except InputError as error:
                raise InputError(
                    f"{error}; {named('validate', False)} needs no val split"
                ) from error
        if given is None:
            trainer._require_same_data()
        else:
            trainer._note_start()
        return trainer

    def _input_digests(self) -> dict[str, str]:
        """A benchmark's classes alone, as its copies may differ in how the images were saved."""
        if self.config.dataset in DATASETS:
            return {"classes": digest(getattr(self.tasks, "names", None))}
        return digests.input_digests(self.tasks, self.validation.tasks if self.validation else None)

    def _note_start(self) -> None:
        self.config = replace(
            self.config,
            input_digests=self._input_digests(),
            weight_digests=[digests.weights_digest(self.model)],
            trained_on=class_marks(self.tasks, self.config.dataset),
        )

    def _require_same_data(self) -> None:
        if digests.differing(self.config.input_digests, self._input_digests()):
            raise InputError(
                f"{self.config.dataset} has changed since the run began; restore it, or choose "
                f"another {named('out')}"
            )

    @contextmanager
    def writing(self, folder: Path, stored: Config | None, overwrite: bool) -> Iterator[None]:
        """Reserve the folder, and find where to ``start`` if it holds ``stored``, to be resumed."""
        with reserved(folder):  # another training may have written it while the data loaded
            require_vacant(folder, overwrite or stored is not None)
            if stored and (stored_config(folder) != stored or is_finished(folder)):
                raise InputError(f"another fastvrf train has just changed {folder}")
            start = starting_point(folder) if stored else None
            self.start = start.renamed(partial(with_installed_names, self.model)) if start else None
            try:
                if self.start:  # before `embed_once`, which needs the backbone
                    self.model.load_state_dict(self.start.weights)
            except RuntimeError as error:
                problem = f"{folder / CHECKPOINT} is not of the model of its {RECORD}"
                raise InputError(problem) from error
            self.writer = RunWriter(folder, self.config, resumes=stored is not None)
            yield

    def train(
        self,
        report: loop.Report | None,
        stop: Callable[[], bool] = lambda: False,
        callbacks: Iterable[loop.Callback] = (),
        graph: bool = False,
    ) -> Checkpoint:
        """Gives the last good state, which has been saved. Raises if the training diverged."""
        if graph and (self.device.type != "cuda" or distributed.size() > 1):
            raise InputError(f"{named('graph')} needs a CUDA device, and one process")
        if self.start is None:  # a checkpoint has its units, or was trained without any
            self._measure_units()
        callbacks = list(callbacks)
        saved: list[Checkpoint] = []

        def log(record: Record) -> None:
            answers = [callback(record) for callback in callbacks]
            self.stopped_by_callback |= any(map(_is_true, answers))

        def save(checkpoint: Checkpoint) -> None:
            saved[:] = [checkpoint]
            if self.writer:
                self.writer.save(checkpoint.renamed(partial(with_hub_names, self.model)))

        tasks, validation = self.tasks, self.validation
        if self.config.always_by_keys:
            tasks = drawn_by_keys(tasks)
            validation = validation and validation._replace(tasks=drawn_by_keys(validation.tasks))
        loop.train(
            self.model,
            tasks,
            self.config,
            validation=validation,
            start=self.start,
            save=save,
            report=report,
            log=log,
            stop=lambda: self.stopped_by_callback or stop(),
            graph=graph,
        )
        distributed.largest(0)  # torchrun ends all when one fails, so none leaves before the save
        [last] = saved
        if last.progress.status == "diverged":
            raise InputError(
                "the loss, a weight or the last validation is not finite; "
                f"{self.writer.folder if self.writer else 'the model'} keeps the weights of step "
                f"{last.kept.progress.steps:,}. Try a lower {named('learning_rate')}"
            )
        return last

    def _measure_units(self) -> None:
        units = self.model._standardizer()
        if self.config.standardize and units and isinstance(self.tasks, RegressionTasks):
            units.fit_inputs(self.tasks)
        self.model._meet_targets(self.tasks)

    def embed_once(self) -> None:
        """Spare a frozen backbone every later sight of an image that is not distorted."""
        if not self.config.augment:
            self.tasks = embedded_if_frozen(self.model, self.tasks)
        if self.validation:
            tasks = embedded_if_frozen(self.model, self.validation.tasks)
            self.validation = self.validation._replace(tasks=tasks)


def _is_true(answer: object) -> bool:
    """A callback that ends in some call may return anything, and only a boolean counts."""
    kind = str(getattr(answer, "dtype", type(answer).__name__))
    return kind.endswith("bool") and getattr(answer, "ndim", 0) == 0 and bool(answer)


def _with_classes(config: Config, classes: int) -> Config:
    if config.base_classes not in (None, classes):
        raise InputError(
            f"the train split has {classes} classes, but had {config.base_classes} when the run "
            f"began; restore it, or choose another {named('out')}"
        )
    return replace(config, base_classes=classes)

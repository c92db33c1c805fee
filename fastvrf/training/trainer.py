"""One training, from its record, model and tasks to its run folder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fastvrf import _distributed as distributed
from fastvrf.data.classes import RegressionTasks
from fastvrf.data.episodes import Tasks
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method
from fastvrf.methods.placement import first_weight
from fastvrf.nn.pretrained import with_hub_names, with_installed_names
from fastvrf.runs.checkpoint import Checkpoint
from fastvrf.runs.folder import CHECKPOINT, RECORD, require_vacant
from fastvrf.runs.metrics import Record
from fastvrf.runs.pretrained import embedded_if_frozen
from fastvrf.runs.record import RunRecord
from fastvrf.runs.writer import RunWriter, reserved
from fastvrf.training import loop
from fastvrf.training.resume import is_finished, starting_point, stored_record
from fastvrf.training.validation import Validation


class Trainer:
    """Checks a built model and its tasks, which writes nothing; then trains, maybe in ``writing``.

    Args:
        model: it is trained in place.
        tasks: to train on.
        record: of the run, new or stored.
        held_out: the tasks to validate on, if any.
        graph: replay each step as a CUDA graph.
    """

    def __init__(
        self, model: Method, tasks: Tasks, record: RunRecord, held_out: Tasks | None, graph: bool
    ) -> None:
        self.model = model
        self.tasks = record.as_drawn(tasks)
        self.record = record
        self.config = record.config.training
        self.device = first_weight(model).device
        self.graph = graph
        self.validation: Validation | None = None
        self.start: Checkpoint | None = None
        self.writer: RunWriter | None = None
        self.stopped_by_callback = False

        tasks.check(self.config.shape)
        if graph and (self.device.type != "cuda" or distributed.size() > 1):
            raise InputError(f"{named('graph')} needs a CUDA device, and one process")
        if not any(weight.requires_grad for weight in model.parameters()):
            raise InputError(f"this {type(model).__name__} has no parameters to train")
        if held_out is not None and self.config.validations:
            self._plan_validation(record.as_drawn(held_out))
        if classes := record.config.data.base_classes:
            model.set_base_classes(classes)
        if self.config.standardize:
            model.add_standardizer()

    @contextmanager
    def writing(self, folder: Path, resumes: bool, overwrite: bool) -> Iterator[None]:
        """Reserve the run folder for the block, and load its checkpoint if the run ``resumes``."""
        with reserved(folder):  # another training may have written it while the data loaded
            require_vacant(folder, overwrite or resumes)
            if resumes:
                if stored_record(folder) != self.record or is_finished(folder):
                    raise InputError(f"another fastvrf train has just changed {folder}")
                self._load_checkpoint(folder)
            self.writer = RunWriter(folder, self.record, resumes)
            yield

    def embed_once(self) -> None:
        """Cache a frozen pretrained backbone's features of all images that are not augmented."""
        if not self.config.augment:
            self.tasks = embedded_if_frozen(self.model, self.tasks)
        if self.validation:
            tasks = embedded_if_frozen(self.model, self.validation.tasks)
            self.validation = self.validation._replace(tasks=tasks)

    def train(
        self,
        report: loop.Report | None,
        stop: Callable[[], bool],
        callbacks: Iterable[loop.Callback],
    ) -> Checkpoint:
        """Train, and return the last good state, which has been saved. Raises if it diverged."""
        if self.start is None:  # a checkpoint has its units, or was trained without any
            self._measure_units()
        last = loop.train(
            self.model,
            self.tasks,
            self.config,
            validation=self.validation,
            start=self.start,
            save=self._save,
            report=report,
            log=partial(self._call_back, list(callbacks)),
            stop=lambda: self.stopped_by_callback or stop(),
            graph=self.graph,
            has_dropout=self.record.config.model.dropout > 0,
        )
        distributed.largest(0)  # torchrun ends all when one fails, so none leaves before the save
        if last.progress.status == "diverged":
            raise InputError(
                "the loss, a weight or the last validation is not finite; "
                f"{self.writer.folder if self.writer else 'the model'} keeps the weights of step "
                f"{last.kept.progress.steps:,}. Try a lower {named('learning_rate')}"
            )
        return last

    def _plan_validation(self, held_out: Tasks) -> None:
        try:
            self.model.build_for(held_out)  # which refuses tasks of the other kind
            self.validation = Validation.plan(self.model, held_out, self.config)
        except InputError as error:
            raise InputError(f"{error}; {named('validations', 0)} skips the validation") from error

    def _load_checkpoint(self, folder: Path) -> None:
        """Load the weights now, because ``embed_once`` needs the backbone's."""
        start = starting_point(folder)
        if start is None:
            return
        self.start = start.renamed(partial(with_installed_names, self.model))
        try:
            self.model.load_state_dict(self.start.weights)
        except RuntimeError as error:
            problem = f"{folder / CHECKPOINT} is not of the model of its {RECORD}"
            raise InputError(problem) from error

    def _measure_units(self) -> None:
        """Fit the standardization of the inputs and of the targets, where either is wanted."""
        if self.config.standardize and isinstance(self.tasks, RegressionTasks):
            self.model.add_standardizer().fit_inputs(self.tasks)
        self.model.fit_target_units(self.tasks)

    def _save(self, checkpoint: Checkpoint) -> None:
        if self.writer:
            self.writer.save(checkpoint.renamed(partial(with_hub_names, self.model)))

    def _call_back(self, callbacks: list[loop.Callback], record: Record) -> None:
        """Call every callback with the record, and note whether any asks to stop."""
        answers = [callback(record) for callback in callbacks]
        self.stopped_by_callback |= any(map(_is_true, answers))


def _is_true(answer: object) -> bool:
    """Return whether a callback said True. One that ends in some call may return anything."""
    kind = str(getattr(answer, "dtype", type(answer).__name__))
    return kind.endswith("bool") and getattr(answer, "ndim", 0) == 0 and bool(answer)

"""``fastvrf train``."""

import json
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fastvrf import _distributed as distributed
from fastvrf import training
from fastvrf._progress import note
from fastvrf.cli.common.display import describe_rate, describe_shape
from fastvrf.cli.common.options import (
    Backend,
    Bf16,
    Data,
    Decimal,
    Device,
    Json,
    choose_backend,
    choose_device,
)
from fastvrf.cli.common.processes import deferred_signals, discard_errors, keep_freed_memory
from fastvrf.cli.train_flags import with_record_flags
from fastvrf.data.datasets import DATASETS
from fastvrf.errors import InputError
from fastvrf.evaluation.scoring import describe_figures
from fastvrf.methods.options import Values, without_none
from fastvrf.runs.checkpoint import Checkpoint
from fastvrf.runs.config import TrainingConfig
from fastvrf.runs.folder import CHECKPOINT, read_progress, require_vacant
from fastvrf.runs.metrics import METRICS, Record, best_validation, read_metrics
from fastvrf.training.display import ProgressMonitor, describe_length
from fastvrf.training.from_flags import new_job, require_agreement, resumed_job
from fastvrf.training.loop import Clock, Report
from fastvrf.training.resume import is_finished, stored_record
from fastvrf.training.trainer import Trainer

TABLE = "Your own regression tasks"


@with_record_flags
def train(
    dataset: Annotated[
        str,
        Argument(
            help=f"One of {', '.join(DATASETS)}; an embeddings file; a folder of classes; or a "
            "table or .npz of regression tasks."
        ),
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder to write.")],
    data: Data = None,
    preset: Annotated[
        str | None, Option(help="The recipe: default, which is short, or the published one, paper.")
    ] = None,
    device: Device = None,
    backend: Backend = None,
    bf16: Bf16 = False,
    graph: Annotated[bool, Option("--graph", help="Replay the step as a CUDA graph.")] = False,
    validate: Annotated[
        bool, Option(help="Keep the weights that score best on validation tasks.")
    ] = True,
    resume: Annotated[
        bool, Option("--resume", help="Go on from RUN's last checkpoint, if it has one.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run in RUN.")] = False,
    group: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="It groups rows into tasks; by default group.",
            rich_help_panel=TABLE,
        ),
    ] = None,
    label: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="The regression target; by default label.", rich_help_panel=TABLE
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Leave it out; repeat for each.", rich_help_panel=TABLE),
    ] = None,
    decimal: Decimal = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Meta-train a model, and write it to a run folder.

    Each data set and method has its own defaults. Those shown are MetaVRF's, unless another
    method is named.
    """
    if resume and overwrite:
        raise InputError("give either --resume or --overwrite, not both")
    if options["validations"] and not validate:
        raise InputError("give either --validations or --no-validate, not both")
    options |= {"preset": preset, "bf16": bf16 or None}
    options |= {"group": group, "label": label, "ignore": ignore or None, "decimal": decimal}
    flags = without_none(options if validate else options | {"validations": 0})
    stored = stored_record(out) if resume else None
    if stored:
        require_agreement(stored.config, dataset, flags)
    where = choose_device(device)
    chosen = choose_backend(backend, where)

    if stored and is_finished(out):
        opening = f"{out} has finished, so there is nothing to resume"
        figures = _stored_figures(out, stored.config.training.batch_size)
    else:
        require_vacant(out, overwrite or stored is not None)
        given = TrainingConfig.pick(flags)
        if stored:
            job = resumed_job(stored.config, data, where, backend, (out / CHECKPOINT).is_file())
        else:
            job = new_job(dataset, data, flags, where, backend)
            given |= _batch_for_processes(job.recipe, flags)
        monitor = _CommandMonitor(dataset, chosen)
        training.train(
            job.model,
            job.tasks,
            validation=job.validation,
            out=out,
            resume=stored is not None,
            overwrite=overwrite,
            graph=graph,
            progress=monitor,
            **given,
        )
        opening = f"Wrote {out}"
        figures = monitor.figures
    _report_training(opening, figures, note if as_json else print)
    if as_json:
        print(json.dumps({"run": str(out), "device": str(where), "backend": chosen} | figures))


class _CommandMonitor(ProgressMonitor):
    """Says more than ``train`` does in Python, and stops at a signal once the step is saved."""

    def __init__(self, dataset: str, backend: str) -> None:
        self.dataset = dataset
        self.backend = backend
        self.batch_size = 0
        self.signals: list[int] = []
        self.figures: Record = {}

    def starting(self, trainer: Trainer) -> None:
        model = trainer.record.config.model
        note(f"Training {model.method} on {self.dataset}, {_describe(trainer, self.backend)}")
        if model.freeze:
            note("Embedding the images with the frozen backbone.")
        self.batch_size = trainer.config.batch_size
        keep_freed_memory()

    @contextmanager
    def running(self) -> Iterator[Report | None]:
        with deferred_signals() as self.signals, super().running() as show:

            def report(clock: Clock, figures: Callable[[], dict[str, float]]) -> None:
                assert show is not None
                try:
                    show(clock, figures)
                except OSError:  # nobody is reading any more, as after `| head`
                    discard_errors()
                    self.signals.append(signal.SIGTERM)

            yield report

    def wants_stop(self) -> bool:
        return bool(self.signals)

    def ended(self, last: Checkpoint) -> None:
        if last.progress.status == "interrupted":
            note(f"Interrupted at step {last.progress.steps:,}; add --resume to go on.")
            raise Exit(128 + (self.signals[0] if self.signals else signal.SIGINT))
        self.figures = _figures(last.records, self.batch_size)


def _batch_for_processes(recipe: Values, flags: Values) -> Values:
    """Raise the recipe's batch size to one task for each process, unless the user has chosen."""
    size = recipe.get("batch_size", TrainingConfig.batch_size)
    if "preset" in flags or "batch_size" in flags or size >= distributed.size():
        return {}
    note(f"Taking --tasks {distributed.size()}, not {size}: one for each process.")
    return {"batch_size": distributed.size()}


def _describe(trainer: Trainer, backend: str) -> str:
    """Word a training's shape, device, length, validation and starting step."""
    config = trainer.config
    processes = distributed.size()
    among = f", in {processes} processes" if processes > 1 else ""
    lines = [
        f"{describe_shape(config.shape)}, on {trainer.device} "
        f"with the {backend} backend{among}, for {describe_length(config)}."
    ]
    if (size := config.batch_size) < processes:
        lines.append(f"With --tasks {size}, only {size} of the processes can help.")
    if trainer.validation:
        _, shape, episodes = trainer.validation
        lines.append(f"Validating on {episodes} episodes, {describe_shape(shape)}.")
    if trainer.start:
        lines.append(f"Resuming from step {trainer.start.progress.steps:,}.")
    return "\n".join(lines)


def _stored_figures(folder: Path, batch_size: int) -> Record:
    """Return the figures of a finished run. If its metrics are gone, its weights tell some."""
    if (folder / METRICS).is_file():
        return _figures(read_metrics(folder), batch_size)
    progress = read_progress(folder)
    return _figures([{"step": progress.steps, "seconds": progress.seconds}], batch_size)


def _figures(records: Sequence[Record], batch_size: int) -> Record:
    """Return what ``--json`` prints of a run's metrics."""
    steps = records[-1]["step"]
    seconds = records[-1]["seconds"]
    rate = steps * batch_size / seconds
    figures: Record = {"steps": steps, "seconds": seconds, "episodes_per_second": rate}
    if best := best_validation(records):
        figures |= {"split": "val", "best_step": best["step"]} | best["validation"]
    return figures


def _report_training(opening: str, figures: Record, say: Callable[[str], None]) -> None:
    """Report a training's steps, time and speed, and the step that validation kept, if any."""
    rate = describe_rate(figures["episodes_per_second"])
    say(f"{opening}: {figures['steps']:,} steps in {figures['seconds']:.1f} s, {rate}")
    if "best_step" in figures:
        say(f"Kept step {figures['best_step']:,}. Validation: {describe_figures(figures)}")

"""``fastvrf train``."""

import functools
import inspect
import json
import signal
from collections.abc import Callable
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fastvrf import _distributed as distributed
from fastvrf._progress import note
from fastvrf.cli.common.display import describe_rate, describe_shape
from fastvrf.cli.common.help import describe
from fastvrf.cli.common.options import (
    Backend,
    Data,
    Decimal,
    Device,
    Json,
    choose_backend,
    choose_device,
)
from fastvrf.cli.common.processes import deferred_signals, discard_errors, keep_freed_memory
from fastvrf.data.datasets import DATASETS
from fastvrf.errors import InputError
from fastvrf.evaluation.scoring import describe_figures
from fastvrf.methods.registry import method_class
from fastvrf.runs.config import CHOICES, Config
from fastvrf.runs.folder import CHECKPOINT, require_vacant
from fastvrf.runs.metrics import Record
from fastvrf.training.display import describe_length, training_display
from fastvrf.training.loop import Clock
from fastvrf.training.recipes import recipe, require_heeded
from fastvrf.training.resume import is_finished, require_agreement, stored_config
from fastvrf.training.trainer import Summary, Trainer, summary

SPELLINGS = {
    "minutes": ("--minutes",),  # or Typer 0.27 would spell it as its placeholder
    "normalise": ("--normalize/--no-normalize", "--normalise/--no-normalise"),
    "optimiser": ("--optimizer", "--optimiser"),
    "tasks": ("--tasks", "--batch-size"),
}
PLACEHOLDERS = {"bases": "D|exact", "image_size": "PIXELS", "minutes": "MINUTES"}
# The recipe whose default the help shows, for the options that MetaVRF on Omniglot does not read.
EXAMPLES = {
    "see_targets": ("sine", "metavrf"),
    "spectra": ("sine", "metavrf"),
    "adapt_variance": ("sine", "dkt"),
    "inner_steps": ("omniglot", "maml"),
    "inner_rate": ("omniglot", "maml"),
}
TABLE = "Your own regression tasks"
_recipe = functools.cache(recipe)


def with_recipe_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer one option for each field, in place of ``**options``. None is for the preset's."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    every = own + [_parameter(field) for field in fields(Config) if field.metadata]
    command.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
    return command


def _parameter(field: Field[Any]) -> inspect.Parameter:
    kind: Any = str if field.name == "bases" else field.type
    choices = f" One of {', '.join(CHOICES[field.name])}." if field.name in CHOICES else ""
    text, panel = field.metadata["help"] + choices, field.metadata["panel"]
    option = Option(
        *SPELLINGS.get(field.name, ()),
        help=text,
        metavar=PLACEHOLDERS.get(field.name),
        show_default=_default(field.name),
        rich_help_panel=panel,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _default(name: str) -> str | bool:
    if name == "standardize":
        return "on for a regression file"
    dataset, method = EXAMPLES.get(name, ("omniglot", "metavrf"))
    if name == "method":
        return method
    value = getattr(_recipe(dataset, method=method), name)
    where = dataset if method == "metavrf" else f"{method} on {dataset}"
    return value is not None and f"{describe(value)} for {where}"


@with_recipe_options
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
    seed: Annotated[
        int | None, Option(help="Decides the first weights and the episodes; by default 0.")
    ] = None,
    device: Device = None,
    backend: Backend = None,
    bf16: Annotated[
        bool,
        Option(
            "--bf16",
            help="Run the backbone in bfloat16; for GPUs, and CPUs with bfloat16 instructions.",
        ),
    ] = False,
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
    options |= {"seed": seed, "bf16": bf16 or None} | ({} if validate else {"validations": 0})
    options |= {"group": group, "label": label, "ignore": ignore or None, "decimal": decimal}
    if stored := stored_config(out) if resume else None:
        require_agreement(stored, dataset, preset, options)
    config = stored or _new_config(dataset, preset, data, options)
    require_heeded(method_class(config.method), options)
    where = choose_device(device)
    chosen = choose_backend(backend, where)
    if graph and where.type != "cuda":
        raise InputError(f"--graph needs a CUDA device, but the device is {where}")
    if graph and distributed.size() > 1:
        raise InputError("--graph is for one process; leave it out under torchrun")
    if stored and is_finished(out):
        result, opening = summary(out), f"{out} has finished, so there is nothing to resume"
    else:
        require_vacant(out, overwrite or stored is not None)
        blank = bool(stored) and (out / CHECKPOINT).is_file()
        trainer = Trainer.from_config(
            config, data, where, backend, blank, None if stored else options
        )
        with trainer.writing(out, stored, overwrite):
            note(f"Training {config.method} on {dataset}, {_describe(trainer, chosen)}")
            result, opening = _run(trainer, graph), f"Wrote {out}"
    figures = _tell(opening, result, config, note if as_json else print)
    if as_json:
        print(json.dumps({"run": str(out), "device": str(where), "backend": chosen} | figures))


def _new_config(
    dataset: str, preset: str | None, data: Path | None, options: dict[str, Any]
) -> Config:
    folder = str(data.absolute()) if data else None
    config = recipe(dataset, preset or "default", data=folder, **options)
    if preset is None and options["tasks"] is None and config.tasks < distributed.size():
        note(f"Taking --tasks {distributed.size()}, not {config.tasks}: one for each process.")
        return replace(config, tasks=distributed.size())
    return config


def _describe(trainer: Trainer, backend: str) -> str:
    config, processes = trainer.config, distributed.size()
    among = f", in {processes} processes" if processes > 1 else ""
    text = (
        f"{describe_shape(config.shape)}, on {trainer.device} "
        f"with the {backend} backend{among}, for {describe_length(config)}."
    )
    if config.tasks < processes:
        text += f"\nWith --tasks {config.tasks}, only {config.tasks} of the processes can help."
    if trainer.validation:
        _, shape, episodes = trainer.validation
        text += f"\nValidating on {episodes} episodes, {describe_shape(shape)}."
    if trainer.start:
        text += f"\nResuming from step {trainer.start.progress.steps:,}."
    return text


def _run(trainer: Trainer, graph: bool) -> Summary:
    keep_freed_memory()
    if trainer.config.freeze:
        note("Embedding the images with the frozen backbone.")
        trainer.embed_once()
    with deferred_signals() as signals, training_display() as show:

        def report(clock: Clock, figures: Callable[[], dict[str, float]]) -> None:
            try:
                show(clock, figures)
            except OSError:  # nobody is reading any more, as after `| head`
                discard_errors()
                signals.append(signal.SIGTERM)

        last = trainer.train(report, lambda: bool(signals), graph=graph)
    if last.progress.status == "interrupted":
        note(f"Interrupted at step {last.progress.steps:,}; add --resume to go on.")
        raise Exit(128 + (signals[0] if signals else signal.SIGINT))
    return Summary.of(last.progress, last.records)


def _tell(opening: str, result: Summary, config: Config, say: Callable[[str], None]) -> Record:
    (_, steps, seconds), best = result
    rate = steps * config.tasks / seconds
    figures: Record = {"steps": steps, "seconds": seconds, "episodes_per_second": rate}
    say(f"{opening}: {steps:,} steps in {seconds:.1f} s, {describe_rate(rate)}")
    if best:
        figures |= {"split": "val", "best_step": best["step"]} | best["validation"]
        say(f"Kept step {best['step']:,}. Validation: {describe_figures(best['validation'])}")
    return figures

"""``fastvrf train``."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import torch
from typer import Argument, Exit, Option

from fastvrf.cli.allocator import keep_freed_memory
from fastvrf.cli.display import describe_figures, describe_rate, describe_shape, note, progress_bar
from fastvrf.cli.options import Backend, Data, Device, Json, choose_backend, choose_device
from fastvrf.cli.recipe_options import with_recipe_options
from fastvrf.data.classes import ClassTasks
from fastvrf.data.errors import InputError
from fastvrf.data.table import DATASETS, find_dataset
from fastvrf.methods.table import build_model
from fastvrf.training import loop
from fastvrf.training.metrics import best_validation
from fastvrf.training.recipes import recipe, require_heeded
from fastvrf.training.runs import Progress, require_vacant
from fastvrf.training.validation import Validation
from fastvrf.training.writer import RunWriter


@with_recipe_options
def train(
    dataset: Annotated[
        str,
        Argument(help=f"One of {', '.join(DATASETS)}; an embeddings file; or a folder of classes."),
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder to write.")],
    data: Data = None,
    preset: Annotated[str, Option(help="The recipe to start from: default, or paper.")] = "default",
    seed: Annotated[int, Option(help="Decides the first weights and the episodes.")] = 0,
    device: Device = None,
    backend: Backend = None,
    bf16: Annotated[bool, Option("--bf16", help="Run the backbone in bfloat16.")] = False,
    graph: Annotated[bool, Option("--graph", help="Replay the step as a CUDA graph.")] = False,
    validate: Annotated[bool, Option(help="--no-validate is --validations 0.")] = True,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run in RUN.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Meta-train a model, and write it to a run folder."""
    folder = str(data.absolute()) if data else None
    if not validate:
        options["validations"] = 0
    config = recipe(dataset, preset, data=folder, bf16=bf16, seed=seed, **options)
    require_heeded(config.method, options)
    where = choose_device(device)
    backend = choose_backend(backend, where)
    if graph and where.type != "cuda":
        raise InputError(f"--graph needs a CUDA device, but the device is {where}")
    require_vacant(out, overwrite)
    torch.manual_seed(seed)
    source = find_dataset(config.dataset, config.image_size)
    training = source.load(data, "train", where)
    training.check(config.shape)
    if isinstance(training, ClassTasks):
        config = replace(config, base_classes=len(training.names))
    model = build_model(config, backend).to(where)
    validation = None
    if config.validations:
        validation = Validation.plan(model, source.load(data, "val", where), config)
    out.mkdir(parents=True, exist_ok=True)
    writer = RunWriter(out, config)

    task = f"{dataset}, {describe_shape(config.shape)}"
    note(f"Training {config.method} on {task}, on {where} with the {backend} back end.")
    keep_freed_memory()
    with progress_bar("train") as report:
        progress = loop.train(
            model,
            training,
            config,
            validation=validation,
            save=writer.save,
            report=report,
            graph=graph,
        )
    assert writer.last is not None
    _stop_unless_finished(writer.last.kept.progress, out)

    rate = progress.steps * config.tasks / progress.seconds
    result = {"run": str(out), "steps": progress.steps, "seconds": progress.seconds}
    result |= {"episodes_per_second": rate, "device": str(where), "backend": backend}
    spent = f"{progress.steps:,} steps in {progress.seconds:.1f} s"
    tell = note if as_json else print
    tell(f"Wrote {out}: {spent}, {describe_rate(rate)}")
    if validation and writer.last and (best := best_validation(writer.last.records)):
        result |= {"split": "val", "best_step": best["step"]} | best["validation"]
        episodes = f"{validation.episodes} episodes of {describe_shape(validation.shape)}"
        score = describe_figures(best["validation"])
        tell(f"Kept step {best['step']:,}. Validation, {episodes}: {score}")
    if as_json:
        print(json.dumps(result))


def _stop_unless_finished(progress: Progress, out: Path) -> None:
    kept = f"{out} keeps the weights of step {progress.steps:,}"
    if progress.status == "diverged":
        raise InputError(f"the loss or a weight is not finite; {kept}. Try a lower --learning-rate")
    if progress.status == "interrupted":
        note(f"Interrupted; {kept}.")
        raise Exit(130)

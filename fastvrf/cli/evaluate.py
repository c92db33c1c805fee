"""``fastvrf eval``."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastvrf._progress import note, progress_bar
from fastvrf.cli.common import options
from fastvrf.cli.common.display import describe_rate, describe_shape
from fastvrf.cli.common.processes import keep_freed_memory
from fastvrf.evaluation import calibration
from fastvrf.evaluation.stored_run import HeldOutSplit, RunEvaluator
from fastvrf.evaluation.uncertainty import score_uncertainty
from fastvrf.methods.spec import require_bases
from fastvrf.runs.folder import load_run


def evaluate(
    run: Annotated[Path, Argument(help="A folder that fastvrf train wrote.")],
    data: options.Data = None,
    dataset: Annotated[str | None, Option(help="The data set; by default the run's.")] = None,
    split: options.Split = "test",
    way: options.Way = None,
    shot: options.Shot = None,
    queries: Annotated[
        int | None, Option(help="Queries of each class; by default the data set's, 15 for classes.")
    ] = None,
    bases: Annotated[
        str | None,
        Option(metavar="D|exact", help="The number of random features; by default the run's."),
    ] = None,
    samples: Annotated[
        int, Option(help="Sets of random features to average over; not for the exact limit.")
    ] = 1,
    hadamard: Annotated[
        bool | None,
        Option(help="Structured random features, not for the exact limit; by default the run's."),
    ] = None,
    transductive: Annotated[
        bool, Option("--transductive", help="Batch norm uses each task's points, queries too.")
    ] = False,
    calibrate: Annotated[
        bool,
        Option(
            "--calibrate",
            help="Fit a temperature on validation tasks; report the expected calibration error.",
        ),
    ] = False,
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Score a run on new tasks, with a 95% interval."""
    where = options.choose_device(device)
    chosen = options.choose_backend(backend, where)
    held_out = HeldOutSplit(
        data=data, dataset=dataset, split=split, episodes=episodes, seed=seed, device=where
    )
    count = None if bases is None else require_bases(bases)
    evaluator = open_evaluator(run, held_out, backend)
    shape = evaluator.shape(way, shot, queries)
    if calibrate:
        calibration.require_classes(evaluator)
    if transductive:
        evaluator.model.make_transductive()
    model = evaluator.with_bases(count, samples, hadamard)

    start = time.perf_counter()
    with progress_bar("eval") as report:
        score = evaluator.score(shape, model, report)
    embedding = time.perf_counter() - start - episodes / score.episodes_per_second
    result: dict[str, Any] = {score.metric: score.mean, "ci95": score.ci95}
    if calibrate:
        temperature, before, after = calibration.calibrate(evaluator, model, shape)
        result |= {"ece": after.ece, "ece_uncalibrated": before.ece, "temperature": temperature}
    result |= score_uncertainty(evaluator, model, shape)
    result |= {"dataset": evaluator.dataset, "split": split} | shape._asdict()
    result |= {"bases": count or evaluator.bases, "samples": samples, "transductive": transductive}
    structured = evaluator.hadamard if hadamard is None else hadamard
    result["hadamard"] = structured and isinstance(result["bases"], int)
    result |= {"episodes": episodes, "seed": seed, "episodes_per_second": score.episodes_per_second}
    result |= {"embedding_seconds": embedding, "device": str(where), "backend": chosen}
    if as_json:
        print(json.dumps(result))
        return
    settings = ", ".join([describe_shape(shape), *_describe_model(result)])
    print(f"{evaluator.dataset} {split}, {settings}: {score}{_describe_uncertainty(result)}")
    print(
        f"{episodes:,} episodes on {where} with the {chosen} backend: "
        f"{describe_rate(score.episodes_per_second)}, after {embedding:.1f} s of embedding"
    )


def open_evaluator(
    folder: Path, held_out: HeldOutSplit, backend: str | None = None
) -> RunEvaluator:
    """Load a run and its split, and say so if the run did not finish."""
    run = load_run(folder, backend)
    evaluator = RunEvaluator(run, held_out)
    if run.progress.status != "finished":
        status, steps = run.progress.status, run.progress.steps
        note(f"{folder} did not finish ({status}); scoring step {steps:,}.")
    keep_freed_memory()
    return evaluator


def _describe_uncertainty(result: dict[str, Any]) -> str:
    if "ece" in result:
        return (
            f"; ECE {result['ece']:.2f}% at temperature {result['temperature']:.3g}, "
            f"and {result['ece_uncalibrated']:.2f}% at 1"
        )
    if "coverage" in result:
        return (
            f"; the 95% band holds {result['coverage']:.1f}%, "
            f"and the negative log-likelihood is {result['nll']:.3f}"
        )
    return ""


def _describe_model(result: dict[str, Any]) -> list[str]:
    """Word the random features that were used, and a transductive score."""
    bases = result["bases"]
    samples = result["samples"]
    words = []
    if bases == "exact":
        words.append("the exact limit")
    elif bases is not None:
        each = f"{bases:,} {'Hadamard' if result['hadamard'] else 'random'} features"
        words.append(each if samples == 1 else f"{samples:,} × {each}")
    if result["transductive"]:
        words.append("TRANSDUCTIVE")
    return words

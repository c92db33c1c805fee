"""``fastvrf eval``."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fastvrf._progress import note, progress_bar
from fastvrf.cli.common import options
from fastvrf.cli.common.display import describe_rate, describe_shape
from fastvrf.cli.common.processes import keep_freed_memory
from fastvrf.data.episodes import TaskShape
from fastvrf.evaluation import calibration
from fastvrf.evaluation.scoring import clock, describe_figures
from fastvrf.evaluation.stopping import require_interval
from fastvrf.evaluation.stored_run import HeldOutSplit, RunEvaluator
from fastvrf.evaluation.uncertainty import score_uncertainty
from fastvrf.evaluation.variants import (
    backbone_in_bfloat16,
    has_hadamard_draws,
    with_bases,
)
from fastvrf.methods.checks import require_counts
from fastvrf.methods.method import Method
from fastvrf.methods.precision import at_precision, require_precision
from fastvrf.methods.spec import FeatureCount, require_bases
from fastvrf.runs.folder import load_run

Result = dict[str, Any]  # one score and its settings, as --json prints them


def evaluate(
    run: Annotated[Path, Argument(help="A folder that fastvrf train wrote.")],
    data: options.Data = None,
    dataset: Annotated[str | None, Option(help="The data set; by default the run's.")] = None,
    split: options.Split = "test",
    ways: options.Ways = None,
    shots: options.Shots = None,
    queries: Annotated[
        int | None, Option(help="Queries of each class; by default the data set's, 15 for classes.")
    ] = None,
    bases: Annotated[
        list[str] | None,
        Option(
            metavar="D|exact",
            help="The number of random features; repeat for each. By default the run's.",
        ),
    ] = None,
    samples: Annotated[
        int, Option(help="Sets of random features to average over; not for the exact limit.")
    ] = 1,
    hadamard: Annotated[
        bool | None,
        Option(help="Structured random features, not for the exact limit; by default the run's."),
    ] = None,
    precision: Annotated[
        str, Option(help="full, or fast for fewer bits in the products with random features.")
    ] = "full",
    bf16: options.Bf16 = False,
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
    interval: Annotated[
        float | None,
        Option(help="Stop once the interval is within ± this; --episodes is then the most."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
) -> None:
    """Score a run on new tasks, with a 95% interval.

    It is scored at every combination of --way, --shot and --bases, from one embedding of the split.
    """
    where = options.choose_device(device)
    chosen = options.choose_backend(backend, where)
    held_out = HeldOutSplit(
        data=data, dataset=dataset, split=split, episodes=episodes, seed=seed, device=where
    )
    require_counts(samples=samples)
    require_precision(precision)
    require_interval(interval)
    counts = [require_bases(count) for count in bases or ()]
    evaluator = open_evaluator(run, held_out, backend)
    shapes = evaluator.shapes(ways, shots, queries)
    if calibrate:
        for shape in shapes:  # so that a late refusal wastes no score
            calibration.validation_shape(evaluator, shape)
    if transductive:
        evaluator.model.make_transductive()
    settings: Result = {"dataset": evaluator.dataset, "split": split, "transductive": transductive}
    settings |= {"precision": precision, "bf16": bf16, "interval": interval, "seed": seed}
    settings |= {"device": str(where), "backend": chosen}

    results: list[Result] = []
    with backbone_in_bfloat16(evaluator.model, bf16):
        for model, draws in _models(evaluator, counts, samples, hadamard):
            seconds = 0.0 if results else _embed(evaluator)
            for shape in shapes:
                with at_precision(model, precision):
                    figures = _figures(evaluator, model, shape, interval, calibrate)
                results.append(figures | draws | settings | {"embedding_seconds": seconds})
                seconds = 0.0
                if not as_json:
                    _print_result(results[-1], shape)
    if as_json:
        print(json.dumps(results[0] if len(results) == 1 else {"results": results}))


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


def _models(
    evaluator: RunEvaluator, counts: list[FeatureCount], samples: int, hadamard: bool | None
) -> Iterator[tuple[Method, Result]]:
    """Yield the model with each number of random features in turn, and their description."""
    wanted: Sequence[FeatureCount | None] = counts
    for count in wanted or [evaluator.bases]:
        if count == "exact" and set(counts) - {"exact"}:  # the options of draws are for the others
            model, sets = with_bases(evaluator.model, count), 1
        else:
            model, sets = with_bases(evaluator.model, count, samples, hadamard), samples
        is_structured = has_hadamard_draws(model) and count != "exact"
        yield model, {"bases": count, "samples": sets, "hadamard": is_structured}


def _embed(evaluator: RunEvaluator) -> float:
    """Embed the split, and return the seconds that it took."""
    start = clock(evaluator.model)
    evaluator.embedded_split(evaluator.held_out.split)
    return clock(evaluator.model) - start


def _figures(
    evaluator: RunEvaluator,
    model: Method,
    shape: TaskShape,
    interval: float | None,
    calibrate: bool,
) -> Result:
    """Score one model at one shape, with its uncertainty on the same episodes."""
    with progress_bar("eval") as report:
        score = evaluator.score(shape, model, report, interval)
    episodes = len(score.each)
    figures: Result = {score.metric: score.mean, "ci95": score.ci95}
    if calibrate:
        temperature, before, after = calibration.calibrate(evaluator, model, shape, episodes)
        figures |= {"ece": after.ece, "ece_uncalibrated": before.ece, "temperature": temperature}
    figures |= score_uncertainty(evaluator, model, shape, episodes)
    figures |= {"episodes": episodes, "episodes_per_second": score.episodes_per_second}
    return figures | shape._asdict()


def _print_result(result: Result, shape: TaskShape) -> None:
    """Print a line with the score, and one with the speed."""
    settings = ", ".join([describe_shape(shape), *_describe_model(result)])
    score = describe_figures(result) + _describe_uncertainty(result)
    print(f"{result['dataset']} {result['split']}, {settings}: {score}")
    speed = describe_rate(result["episodes_per_second"])
    if seconds := result["embedding_seconds"]:
        speed += f", after {seconds:.1f} s of embedding"
    place = f"on {result['device']} with the {result['backend']} backend"
    print(f"{result['episodes']:,} episodes {place}: {speed}", flush=True)


def _describe_uncertainty(result: Result) -> str:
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


def _describe_model(result: Result) -> list[str]:
    """Word the random features that were used, any fewer bits, and a transductive score."""
    bases = result["bases"]
    samples = result["samples"]
    words = []
    if bases == "exact":
        words.append("the exact limit")
    elif bases is not None:
        each = f"{bases:,} {'Hadamard' if result['hadamard'] else 'random'} features"
        words.append(each if samples == 1 else f"{samples:,} × {each}")
    if result["precision"] == "fast" and isinstance(bases, int):
        words.append("fast precision")
    if result["bf16"]:
        words.append("the backbone in bfloat16")
    if result["transductive"]:
        words.append("TRANSDUCTIVE")
    return words

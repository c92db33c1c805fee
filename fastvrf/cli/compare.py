"""``fastvrf compare``."""

import json
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument

from fastvrf._progress import progress_bar
from fastvrf.cli.common import options
from fastvrf.cli.common.display import describe_shape
from fastvrf.cli.evaluate import open_evaluator
from fastvrf.data.classes import ClassTasks, RegressionTasks
from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError
from fastvrf.evaluation.scoring import Score
from fastvrf.evaluation.stored_run import HeldOutSplit, RunEvaluator


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Run folders. The first is the baseline.")
    ],
    data: options.Data = None,
    split: options.Split = "test",
    ways: options.Ways = None,
    shots: options.Shots = None,
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Score runs on the same tasks, with each one's paired difference from the first."""
    where = options.choose_device(device)
    held_out = HeldOutSplit(data=data, split=split, episodes=episodes, seed=seed, device=where)
    evaluators = [open_evaluator(run, held_out) for run in runs]
    _require_same_tasks(runs, evaluators)
    dataset = evaluators[0].dataset
    shapes = evaluators[0].shapes(ways, shots)
    scores = []
    with progress_bar("compare") as report:
        while evaluators:
            evaluator = evaluators.pop(0)  # so that its features are freed
            scores.append([evaluator.score(shape) for shape in shapes])
            report(len(scores) / len(runs))
    rows = [list(map(_cell, shapes, own, scores[0])) for own in scores]
    if as_json:
        results = [
            {"run": str(run)} | cell for run, row in zip(runs, rows, strict=True) for cell in row
        ]
        settings = {"dataset": dataset, "split": split, "episodes": episodes, "seed": seed}
        print(json.dumps(settings | {"results": results}))
    else:
        print(f"{dataset} {split}, {episodes:,} episodes; in brackets, less the first run's score")
        _print_table(runs, shapes, rows)


def _require_same_tasks(runs: list[Path], evaluators: list[RunEvaluator]) -> None:
    """Refuse runs that would be scored on different episodes."""
    first = evaluators[0]
    for run, evaluator in zip(runs, evaluators, strict=True):
        if evaluator.dataset != first.dataset:
            raise InputError(
                f"{run} is of {evaluator.dataset}, but {runs[0]} is of {first.dataset}"
            )
        if _task_columns(evaluator) != _task_columns(first):
            raise InputError(f"{run} and {runs[0]} have different columns as --group or --label")
        if _classes(evaluator) != _classes(first):
            raise InputError(
                f"{run} and {runs[0]} have different copies of {first.dataset}; give one as --data"
            )


def _task_columns(evaluator: RunEvaluator) -> list[str | None]:
    return [(evaluator.config.data.columns or {}).get(name) for name in ("group", "label")]


def _classes(evaluator: RunEvaluator) -> list[tuple[str, int]]:
    """Return the name and size of each class or group; none if the tasks are of another kind."""
    if not isinstance(tasks := evaluator.tasks, ClassTasks | RegressionTasks):
        return []
    return list(zip(tasks.names, tasks.counts.tolist(), strict=True))


def _cell(shape: TaskShape, score: Score, first: Score) -> dict[str, Any]:
    """Return one run's figures at one shape, with its difference from the first run's."""
    difference = score - first
    own = {score.metric: score.mean, "ci95": score.ci95}
    return (
        shape._asdict() | own | {"difference": difference.mean, "difference_ci95": difference.ci95}
    )


def _print_table(
    runs: list[Path], shapes: list[TaskShape], rows: list[list[dict[str, Any]]]
) -> None:
    metric, digits = ("mse", 4) if "mse" in rows[0][0] else ("accuracy", 2)
    table = Table(metric, *map(describe_shape, shapes), box=box.MARKDOWN)
    for run, row in zip(runs, rows, strict=True):
        texts = [f"{cell[metric]:.{digits}f} ± {cell['ci95']:.{digits}f}" for cell in row]
        if row is not rows[0]:
            texts = [
                f"{text} ({cell['difference']:+.{digits}f} ± {cell['difference_ci95']:.{digits}f})"
                for text, cell in zip(texts, row, strict=True)
            ]
        table.add_row(Text(str(run)), *texts)
    Console(width=10_000).print(table)  # never cut a figure to fit a terminal

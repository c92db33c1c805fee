"""Evaluations of a trained run, against the reference backend and easyfsl, with their accuracy."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

from bench.harness.case import Case, Part, Prepare, Prepared, Target, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import (
    Row,
    against_target,
    by_case,
    milliseconds,
    ratio,
    table,
    times_as_fast,
    verdict,
)
from bench.rivals import easyfsl
from fastvrf.data import ClassTasks, TaskShape, load_dataset
from fastvrf.evaluation.embedding import EmbeddedTasks
from fastvrf.evaluation.scoring import evaluation_shape
from fastvrf.methods import MetaVRF, ProtoNet
from fastvrf.runs.folder import load_run
from fastvrf.training import embed, evaluate, load_model

Evaluation = Callable[[], float]  # gives the accuracy, in percent


class Job(NamedTuple):
    """One call of ``evaluate``, by its arguments."""

    way: int
    shot: int
    bases: int | str
    episodes: int


JOBS = {
    "5-way": Job(5, 1, "exact", 1000),
    "100-way": Job(100, 5, "exact", 200),
    "1000-way": Job(1000, 1, "exact", 10),
    "large-D": Job(20, 1, 65_536, 50),
    "1000-way-features": Job(1000, 1, 4096, 5),  # since "fast" leaves an exact gram alone
}
SMOKE_JOBS = {"5-way": Job(5, 1, "exact", 40), "large-D": Job(4, 1, 256, 40)}
METAVRF = {  # each contender's backend, and its precision
    "fastvrf": ("native", "full"),
    "fastvrf fast": ("native", "fast"),
    "reference": ("reference", "full"),
}
PROTONET = "fastvrf ProtoNet", "easyfsl"
FIRST, SECOND = "first", "second"
REUSE = 20  # the target for the first evaluation's time over the second's
ACCURACY_MOVE = 0.1  # the points by which "fast" may move an accuracy


class TrainedRun:
    """A run's model and test split, which are loaded and embedded once for all the cases."""

    def __init__(self, options: Options) -> None:
        if options.run is None:
            raise ValueError("--run is None; whole-jobs needs a folder that `fastvrf train` wrote")
        run = load_run(options.run, options.device)
        data = run.config.data
        if not (isinstance(run.model, MetaVRF) and data.has_classes and data.dataset):
            raise ValueError(f"--run is {options.run}; it must be MetaVRF on a data set of classes")
        self.models = {
            "native": run.model.to(options.device),
            "reference": load_model(options.run, backend="reference").to(options.device),
        }
        self.dataset = data.dataset
        self.folder = options.data or data.data
        self.device = options.device

    @cached_property
    def tasks(self) -> ClassTasks:
        return load_dataset(self.dataset, "test", data=self.folder, device=self.device)

    @cached_property
    def embedded(self) -> EmbeddedTasks:
        return embed(self.models["native"], self.tasks)

    @cached_property
    def labeled_features(self) -> tuple[Tensor, Tensor]:
        """The backbone's features, class after class, and their labels."""
        tasks = self.embedded.features
        features = tasks.inputs if tasks.order is None else tasks.inputs[tasks.order]
        return features, torch.repeat_interleave(tasks.counts)

    def shape(self, job: Job) -> TaskShape:
        return evaluation_shape(self.tasks, job.way, job.shot)


def cases(options: Options) -> Iterator[Case]:
    run = TrainedRun(options)
    jobs = SMOKE_JOBS if options.smoke else JOBS
    shapes = set()
    for name, job in jobs.items():
        # ProtoNet has no random features, so it takes each shape once.
        contenders = [*METAVRF] if (job.way, job.shot) in shapes else [*METAVRF, *PROTONET]
        shapes.add((job.way, job.shot))
        yield Case(f"whole-job {name}", contenders, partial(_set_up, run, job))
    yield Case("whole-job-twice 5-way", [FIRST, SECOND], partial(_twice, run, jobs["5-way"]))


def _set_up(run: TrainedRun, job: Job) -> Prepare:
    def prepare(contender: str) -> Prepared:
        evaluation = _evaluation(contender, run, job)
        title = f"{job.way:,}-way {job.shot}-shot"
        if contender in METAVRF:
            title += ", exact" if job.bases == "exact" else f", {job.bases:,} features"
        figures = {"accuracy": evaluation(), "title": title, "episodes": job.episodes}
        return Prepared(evaluation, figures)

    return prepare


def _evaluation(contender: str, run: TrainedRun, job: Job) -> Evaluation:
    """Return a contender's evaluation, on features that are already extracted."""
    if contender in METAVRF:
        backend, precision = METAVRF[contender]
        score = partial(evaluate, run.models[backend], run.embedded, precision=precision)
        return lambda: score(**job._asdict()).mean
    if contender == "easyfsl":
        try:
            return easyfsl.evaluation(*run.labeled_features, run.shape(job), job.episodes)
        except ModuleNotFoundError as missing:
            pytest.skip(str(missing))
    tasks = ClassTasks(*run.labeled_features)
    model = ProtoNet(torch.nn.Identity()).prepare(tasks).to(run.device)
    score = partial(evaluate, model, embed(model, tasks), episodes=job.episodes)
    return lambda: score(**run.shape(job)._asdict()).mean


def _twice(run: TrainedRun, job: Job) -> Prepare:
    """Prepare an evaluation that must first embed the split, and one that finds it embedded."""
    model = run.models["native"]
    score = partial(evaluate, model, **job._asdict())
    return timing_only(
        {FIRST: lambda: score(embed(model, run.tasks)), SECOND: partial(score, run.embedded)}
    )


def tables(results: Results) -> list[str]:
    metavrf = {
        "over the reference": ("reference", "fastvrf"),
        '`"fast"` over `"full"`': ("fastvrf", "fastvrf fast"),
    }
    protonet = {"speed-up": ("easyfsl", "fastvrf ProtoNet")}
    twice = [
        [case, *(milliseconds(rows.get(name)) for name in (FIRST, SECOND)), times_as_fast(reuse)]
        for case, rows in by_case(results, "whole-job-twice").items()
        if (reuse := ratio(rows, FIRST, SECOND))
    ]
    head = ["case", "`embed` and `evaluate`", "`evaluate` again", "speed-up"]
    return [
        _table("MetaVRF", list(METAVRF), metavrf, results),
        _table("ProtoNet on the same features", list(PROTONET), protonet, results),
        table("Milliseconds of the first evaluation of a split, and of the second", head, twice),
    ]


def _table(
    method: str, names: list[str], ratios: dict[str, tuple[str, str]], results: Results
) -> str:
    """Write one method's table. ``ratios`` has each further column's rival, and ours."""

    def figures(row: Row | None) -> str:
        if not row:
            return ""
        episode = {"seconds": row["seconds"] / row["episodes"]}
        return f"{milliseconds(episode)} ({row['accuracy']:.2f}%)"

    rows = []
    for found in by_case(results, "whole-job").values():
        some = next((found[name] for name in names if name in found), None)
        if some is None:
            continue
        times = [figures(found.get(name)) for name in names]
        speed_ups = [times_as_fast(ratio(found, *pair)) for pair in ratios.values()]
        rows.append([some["title"], f"{some['episodes']:,}", *times, *speed_ups])
    title = f"{method}: milliseconds for each episode (accuracy)"
    return table(title, ["case", "episodes", *names, *ratios], rows)


def targets(results: Results) -> Iterator[Target]:
    for case, rows in by_case(results, "whole-job").items():
        if JOBS[case].bases != "exact" and {"fastvrf", "fastvrf fast"} <= rows.keys():
            move = abs(rows["fastvrf fast"]["accuracy"] - rows["fastvrf"]["accuracy"])
            figure = f"{move:.3f} points {verdict(ACCURACY_MOVE, move < ACCURACY_MOVE)}"
            yield f"{case}, the accuracy that fast moves", figure
    for case, rows in by_case(results, "whole-job-twice").items():
        if reuse := ratio(rows, FIRST, SECOND):
            yield f"{case}, the second evaluation over the first", against_target(reuse, REUSE)


PART = Part(cases, tables, targets)

"""Scoring a model on many tasks: each input is embedded once, and tasks are solved in batches."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf import _distributed as distributed
from fastvrf.data.checksums import checksum, tasks_checksum
from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import (
    Episode,
    Tasks,
    TaskShape,
    as_episode,
    is_classification,
    require_tasks,
)
from fastvrf.data.generators import seeded
from fastvrf.data.numbers import require_float32_holds
from fastvrf.data.trained_classes import require_untrained
from fastvrf.errors import InputError, named
from fastvrf.methods.checks import require_counts, require_range, require_seed
from fastvrf.methods.losses import with_class_numbers
from fastvrf.methods.method import Method, require_method
from fastvrf.methods.placement import evaluating, first_weight, for_module

CPU_BATCH_FLOATS = 2**24
GPU_BATCH_FLOATS = 2**28

Report = Callable[[float], None]  # the fraction done


class NotFiniteError(InputError):
    """A model's predictions are not finite. The model is at fault, and not the data."""


class Score(NamedTuple):
    """What ``evaluate`` gives.

    Attributes:
        metric: ``"accuracy"``, in percent, or ``"mse"``, the mean squared error.
        mean: over the episodes.
        ci95: half the width of the mean's 95% confidence interval.
        episodes_per_second: once the stored inputs are embedded.
        each: every episode's score, ``[episodes]``.
        drawn: which episodes they were.
    """

    metric: str
    mean: float
    ci95: float
    episodes_per_second: float
    each: Tensor
    drawn: str = ""

    def __repr__(self) -> str:
        return describe_figures({self.metric: self.mean, "ci95": self.ci95})

    def __sub__(self, other: "Score") -> "Score":
        """Return the paired difference of scores on the same episodes, with its own interval."""
        if (self.drawn, len(self.each)) != (other.drawn, len(other.each)):
            raise InputError(
                f"only scores on the same episodes have a difference, and these are of "
                f"{len(self.each):,} {self.drawn} and {len(other.each):,} {other.drawn}"
            )
        each = self.each - other.each
        return Score(self.metric, *mean_and_ci95(each), math.nan, each, self.drawn)


def describe_figures(figures: dict[str, float]) -> str:
    """Word an accuracy or a mean squared error, with its interval."""
    if "accuracy" in figures:
        return f"accuracy {figures['accuracy']:.2f}% ± {figures['ci95']:.2f}"
    mse, ci95 = figures["mse"], figures["ci95"]
    style = ".2e" if 0 < abs(mse) < 1e-3 else ".4f"  # targets may come in any unit
    return f"mean squared error {mse:{style}} ± {ci95:{style}}"


def evaluate(
    model: Method,
    tasks: Tasks | Sequence[Episode],
    *,
    way: int | None = None,
    shot: int | None = None,
    queries: int | None = None,
    episodes: int = 1000,
    seed: int = 0,
) -> Score:
    """Measure a model's accuracy in percent, or its mean squared error, with a 95% interval.

    The same tasks, shape and seed give every model the same episodes, and ``score - other`` is
    then a paired difference.

    Args:
        model: a method on a backbone. It is scored in evaluation mode, and left as it was.
        tasks: from ``load_dataset``, ``ClassTasks`` or ``RegressionTasks``; or a list of fixed
            ``Episode``s, all of whose tasks are scored, and whose shapes may differ.
        way: the classes in a task; by default as in training, or 5, or all if there are fewer.
        shot: the support points of each class; by default as in training, or else 1 for classes
            and 5 for regression.
        queries: the queries of each class; by default up to 15.
        episodes: how many tasks to draw.
        seed: decides which, and any random distortions of a ``Dataset``.

    Raises:
        ValueError: for a test or validation split with classes that the model was trained on.

    Example:
        >>> from fastvrf.data import ClassTasks
        >>> from fastvrf.methods import ProtoNet
        >>> labels = torch.arange(200) % 10
        >>> evaluate(ProtoNet(torch.nn.Identity()), ClassTasks(torch.eye(10)[labels], labels))
        accuracy 100.00% ± 0.00
    """
    require_method(model)
    require_counts(way=way, shot=shot, queries=queries)
    require_range(named("episodes"), episodes, 1)
    require_seed(named("seed"), seed)
    if isinstance(tasks, Sequence):
        if way or shot or queries:
            raise InputError("fixed episodes have their own way, shot and queries; leave those out")
        return _score_fixed(model, [tasks] if isinstance(tasks, Episode) else tasks, seed)
    require_tasks("tasks", tasks)
    origin = getattr(tasks, "origin", None)
    if origin and getattr(tasks, "split", "train") != "train":
        marks = model.trained_classes.marks_for(origin.dataset, origin.data)
        require_untrained(marks, tasks, origin.dataset)
    _build(model, tasks, seed)
    classes = len(tasks.names) if isinstance(tasks, ClassTasks) else 1
    usual = model.trained_shape or (TaskShape(5, 1, 0) if classes > 1 else TaskShape(1, 5, 0))
    shape = evaluation_shape(tasks, way or min(usual.way, classes), shot or usual.shot, queries)
    with evaluating(model):
        scored = score_tasks(model, tasks, shape, episodes, seed)
    shape = TaskShape(*map(int, shape))
    return scored._replace(drawn=f"of {shape} with seed {seed} from tasks {tasks_checksum(tasks)}")


def _build(model: Method, tasks: Tasks | Episode, seed: int) -> None:
    """Build a model that has met no data, from the seed."""
    with seeded(seed):
        model.build_for(tasks)


@torch.no_grad()
def _score_fixed(model: Method, episodes: Sequence[Any], seed: int) -> Score:
    """Score every task of a list of episodes."""
    if not episodes:
        raise InputError("the list of episodes is empty")
    checked = [as_episode(f"episode {place}", one) for place, one in enumerate(episodes)]
    if all(map(is_classification, checked)):
        checked = [with_class_numbers(episode, model.data_spec) for episode in checked]
    if len({episode.query_y.is_floating_point() for episode in checked}) > 1:
        raise InputError("some of the episodes are classification, and some regression")
    if first_weight(model).dtype != torch.float64:
        _require_float32_holds(checked)
    _build(model, next((one for one in checked if not is_classification(one)), checked[0]), seed)
    start = _clock(model)
    scores = []
    with evaluating(model), seeded(seed, first_weight(model).device):
        for x, y, query, targets in checked:
            task = (for_module(model, part) for part in (x, y, query))
            scores.append(_task_scores(model.predict(*task), for_module(model, targets)))
    each = torch.cat(scores).cpu().double()
    metric = "mse" if checked[0].query_y.is_floating_point() else "accuracy"
    rate = len(each) / (_clock(model) - start)
    parts = chain.from_iterable(checked)
    return Score(metric, *mean_and_ci95(each), rate, each, f"fixed ones, {checksum(*parts)}")


def _require_float32_holds(episodes: list[Episode]) -> None:
    for place, (x, y, query, _) in enumerate(episodes):
        if x.dtype == torch.float64 and x.shape[2:] == query.shape[2:]:
            points = torch.cat([x.flatten(0, 1), query.flatten(0, 1)])
            require_float32_holds(f"the inputs of episode {place}", points)
        require_float32_holds(f"support_y of episode {place}", y.flatten(0, 1))


def evaluation_shape(tasks: Tasks, way: int, shot: int, queries: int | None = None) -> TaskShape:
    """Return a shape that the tasks can have: by default the protocol's queries, or all left."""
    if queries is None:
        left = tasks.most_queries(shot)
        queries = tasks.test_queries if left is None else max(1, min(tasks.test_queries, left))
    shape = TaskShape(way, shot, queries)
    tasks.check(shape)
    return shape


def score_tasks(
    model: Method,
    tasks: Tasks,
    shape: TaskShape,
    episodes: int,
    seed: int = 0,
    report: Report = lambda done: None,
) -> Score:
    """Score episodes 0 to ``episodes - 1``. Leaves the model in evaluation mode."""
    with seeded(seed, first_weight(model).device):
        return score(model, embed(model, tasks), shape, episodes, seed, report)


@torch.no_grad()
def embed(model: Method, tasks: Tasks) -> Tasks:
    """Embed the tasks' inputs for ``score`` and ``predictions``, once for all shapes."""
    if model.eval().is_transductive:
        return tasks
    return tasks.embedded(lambda inputs: model.features_of(for_module(model, inputs)))


def score(
    model: Method,
    embedded: Tasks,
    shape: TaskShape,
    episodes: int,
    seed: int = 0,
    report: Report = lambda done: None,
) -> Score:
    """Score embedded tasks. Under torchrun each process takes a share, and all get the result."""
    start = _clock(model)
    own = distributed.shard(range(episodes))
    each = torch.zeros(episodes, dtype=torch.float64)
    scores = []
    done = 0
    try:
        for predicted, targets in predictions(model, embedded, shape, own, seed):
            scores.append(_task_scores(predicted, targets))
            done += len(targets)
            report(done / len(own))
    except InputError:
        distributed.summed(each.fill_(torch.nan))  # so that the others fail too, and none waits
        raise
    if scores:
        each[own.start : own.stop] = torch.cat(scores).cpu()
    distributed.summed(each)
    seconds = _clock(model) - start
    metric = "accuracy" if isinstance(embedded, ClassTasks) else "mse"
    return Score(metric, *mean_and_ci95(each), episodes / seconds, each)


@torch.no_grad()
def predictions(
    model: Method, embedded: Tasks, shape: TaskShape, episodes: range, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the predictions and targets of these episodes, in batches of bounded size."""
    budget = CPU_BATCH_FLOATS if first_weight(model).is_cpu else GPU_BATCH_FLOATS
    predict: Callable[[Tensor, Tensor, Tensor], Tensor] = model.predict_from_features
    batch = max(1, budget // model.floats_per_task(shape))
    parts = model.query_parts(shape)
    if model.is_transductive:  # the backbone must see each task whole, and alone
        predict = model.predict
        batch = parts = 1
    for first in range(0, len(episodes), batch):
        episode = embedded.sample(shape, seed, episodes[first : first + batch])
        x, y, query, targets = (for_module(model, part) for part in episode)
        try:
            yield torch.cat([predict(x, y, part) for part in query.chunk(parts, 1)], 1), targets
        except torch.linalg.LinAlgError as error:  # its cures are arguments of the operators
            raise NotFiniteError(
                "a task's ridge system cannot be solved: the model's features are not finite, or "
                f"its ridge is too small for {shape.way * shape.shot:,} support points"
            ) from error


def mean_and_ci95(each: Tensor) -> tuple[float, float]:
    """Return the scores' mean, and half the width of its 95% confidence interval."""
    spread, mean = map(float, torch.std_mean(each, correction=min(1, len(each) - 1)))
    if not math.isfinite(mean):
        raise NotFiniteError("the model's predictions are not finite; its weights are unusable")
    return mean, 1.96 * spread / math.sqrt(len(each)) if len(each) > 1 else math.inf


def _task_scores(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return each task's mean squared error, or its accuracy in percent: ``[T]``."""
    if predictions.shape[: targets.ndim] != targets.shape or predictions.ndim != 3:
        raise ValueError(
            f"the model's predictions have shape {list(predictions.shape)}, but the queries' "
            f"targets {list(targets.shape)}; they must be [T, m, C]"
        )
    if targets.is_floating_point():
        return (predictions - targets).square().mean((1, 2))
    best, guesses = predictions.max(-1)
    return 100 * torch.where(best.isfinite(), guesses == targets, torch.nan).mean(1)


def _clock(model: Method) -> float:
    """Return the time, once the model's device has done its queued work."""
    device = first_weight(model).device
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()

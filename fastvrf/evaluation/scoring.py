"""Scoring a model on many tasks: each input is embedded once, and tasks are solved in batches."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import _distributed as distributed
from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import Episode, Tasks, TaskShape
from fastvrf.data.generators import seeded
from fastvrf.errors import InputError
from fastvrf.evaluation import stopping
from fastvrf.methods.method import Method
from fastvrf.methods.placement import first_weight, for_module
from fastvrf.methods.registry import CLASSES
from fastvrf.nn.gp_head import GPHead
from fastvrf.nn.ridge_head import RidgeRegression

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
        return score(model, embed_inputs(model, tasks), shape, episodes, seed, report)


@torch.no_grad()
def embed_inputs(model: Method, tasks: Tasks) -> Tasks:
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
    interval: float | None = None,
) -> Score:
    """Score embedded tasks: all the episodes, or only enough for a ``ci95`` within ``interval``."""
    start = clock(model)
    each = torch.zeros(0, dtype=torch.float64)
    wanted = stopping.first_round(shape, interval) if interval else episodes
    while indices := range(len(each), math.ceil(min(wanted, episodes))):
        more = _score_round(model, embedded, shape, indices, seed, lambda n: report(n / episodes))
        each = torch.cat([each, more])
        mean, ci95 = mean_and_ci95(each)
        if interval:
            wanted = stopping.after_next_round(each, ci95, interval)
    report(1.0)
    metric = "accuracy" if isinstance(embedded, ClassTasks) else "mse"
    return Score(metric, mean, ci95, len(each) / (clock(model) - start), each)


def _score_round(
    model: Method,
    embedded: Tasks,
    shape: TaskShape,
    episodes: range,
    seed: int,
    reached: Callable[[float], None],
) -> Tensor:
    """Return these episodes' scores. Under torchrun each process takes a share, and gets all.

    Nothing is read from the device until the end, so a GPU solves one batch while the host draws
    the next. ``reached`` is told the number of the episode that the work has come to.
    """
    own = distributed.shard(range(len(episodes)))
    each = torch.zeros(len(episodes), dtype=torch.float64)
    batches = predictions(model, embedded, shape, episodes[own.start : own.stop], seed)
    scores = []
    done = 0
    try:
        with unchecked_solves(model):
            for predicted, targets in batches:
                scores.append(task_scores(predicted, targets))
                done += len(targets)
                reached(episodes.start + len(episodes) * done / len(own))
                del predicted  # before the next batch's are made
    except InputError:
        distributed.summed(each.fill_(torch.nan))  # so that the others fail too, and none waits
        raise
    if scores:
        each[own.start : own.stop] = torch.cat(scores).cpu()
    distributed.summed(each)
    if failed := each.isnan().nonzero().flatten().tolist():  # with its checks, it may say why
        next(predictions(model, embedded, shape, episodes[failed[0] :][:1], seed))
    return each


@contextmanager
def unchecked_solves(model: Method) -> Iterator[None]:
    """Let a task that cannot be solved give NaN in the block, so no head waits for its device.

    A user's own method keeps its checks, since it might catch their error or hide the NaN.
    """
    head = getattr(model, "head", None)
    if type(model) not in CLASSES or not isinstance(head, RidgeRegression | GPHead):
        yield
        return
    vars(head)["_checks_solves"] = False
    try:
        yield
    finally:
        vars(head).pop("_checks_solves", None)  # which leaves the class's value


def episode_batches(
    model: Method, embedded: Tasks, shape: TaskShape, episodes: range, seed: int
) -> Iterator[Episode]:
    """Draw these episodes on the model's device, in batches whose solving takes bounded memory."""
    budget = CPU_BATCH_FLOATS if first_weight(model).is_cpu else GPU_BATCH_FLOATS
    size = max(1, budget // model.floats_per_task(shape))
    if model.is_transductive:  # the backbone must see each task alone
        size = 1
    for first in range(0, len(episodes), size):
        episode = embedded.sample(shape, seed, episodes[first : first + size])
        yield Episode(*(for_module(model, part) for part in episode))


@torch.no_grad()
def predictions(
    model: Method, embedded: Tasks, shape: TaskShape, episodes: range, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the predictions and targets of these episodes, a batch at a time."""
    parts = model.query_parts(shape)
    for x, y, query, targets in episode_batches(model, embedded, shape, episodes, seed):
        try:
            yield _predict(model, x, y, query, parts), targets
        except torch.linalg.LinAlgError as error:  # its cures are arguments of the operators
            raise NotFiniteError(
                "a task's ridge system cannot be solved: the model's features are not finite, or "
                f"its ridge is too small for {shape.way * shape.shot:,} support points"
            ) from error


def _predict(model: Method, x: Tensor, y: Tensor, query: Tensor, parts: int) -> Tensor:
    """Predict a batch of embedded tasks, whose queries are taken in this many parts."""
    if model.is_transductive:  # they are not embedded, and the backbone must see them whole
        return model.predict(x, y, query)
    if parts == 1:
        return model.predict_from_features(x, y, query)
    return torch.cat([model.predict_from_features(x, y, some) for some in query.chunk(parts, 1)], 1)


def mean_and_ci95(each: Tensor) -> tuple[float, float]:
    """Return the scores' mean, and half the width of its 95% confidence interval."""
    spread, mean = map(float, torch.std_mean(each, correction=min(1, len(each) - 1)))
    if not math.isfinite(mean):
        raise NotFiniteError("the model's predictions are not finite; its weights are unusable")
    return mean, 1.96 * spread / math.sqrt(len(each)) if len(each) > 1 else math.inf


def task_scores(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return each task's mean squared error, or its accuracy in percent: ``[T]``."""
    if predictions.shape[: targets.ndim] != targets.shape or predictions.ndim != 3:
        raise ValueError(
            f"the model's predictions have shape {list(predictions.shape)}, but the queries' "
            f"targets {list(targets.shape)}; they must be [T, m, C]"
        )
    if targets.is_floating_point():
        return (predictions - targets).square().mean((1, 2))
    guesses = _likeliest_classes(predictions)
    best = predictions.gather(-1, guesses[..., None])[..., 0]
    return 100 * torch.where(best.isfinite(), guesses == targets, torch.nan).mean(1)


def _likeliest_classes(logits: Tensor) -> Tensor:
    """Return the place of each query's largest logit, or of its first NaN: ``[T, m]``."""
    if logits.is_cpu and logits.dtype == torch.float32:  # NumPy's search is vectorized
        return torch.from_numpy(logits.numpy(force=True).argmax(-1))
    return logits.argmax(-1)


def clock(model: Method) -> float:
    """Return the time, once the model's device has done its queued work."""
    device = first_weight(model).device
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()

"""``evaluate``: the score of a model that the user has made, on drawn or on fixed episodes."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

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
from fastvrf.errors import InputError, named
from fastvrf.evaluation.embedding import EmbeddedTasks, build_seeded, require_held_out
from fastvrf.evaluation.scoring import (
    Score,
    clock,
    embed_inputs,
    evaluation_shape,
    mean_and_ci95,
    score,
    task_scores,
)
from fastvrf.evaluation.stopping import require_interval
from fastvrf.evaluation.variants import backbone_in_bfloat16, with_bases
from fastvrf.methods.checks import require_counts, require_range, require_seed
from fastvrf.methods.losses import with_class_numbers
from fastvrf.methods.method import Method, require_method
from fastvrf.methods.placement import evaluating, first_weight, for_module
from fastvrf.methods.precision import at_precision, require_precision
from fastvrf.methods.spec import FeatureCount, require_bases


def evaluate(
    model: Method,
    tasks: Tasks | EmbeddedTasks | Sequence[Episode],
    *,
    way: int | None = None,
    shot: int | None = None,
    queries: int | None = None,
    episodes: int = 1000,
    seed: int = 0,
    bases: FeatureCount | None = None,
    hadamard: bool | None = None,
    precision: str | None = None,
    interval: float | None = None,
) -> Score:
    """Measure a model's accuracy in percent, or its mean squared error, with a 95% interval.

    The same tasks, shape and seed give every model the same episodes, and ``score - other`` is
    then a paired difference.

    Args:
        model: a method on a backbone. It is scored in evaluation mode, and left as it was.
        tasks: from ``load_dataset``, ``ClassTasks`` or ``RegressionTasks``; or what ``embed`` made
            of those; or a list of fixed ``Episode``s, all of whose tasks are scored, and whose
            shapes may differ.
        way: the classes in a task; by default as in training, or 5, or all if there are fewer.
        shot: the support points of each class; by default as in training, or else 1 for classes
            and 5 for regression.
        queries: the queries of each class; by default up to 15.
        episodes: how many tasks to draw; with ``interval``, the most.
        seed: decides which, and any random distortions of a ``Dataset`` that is not embedded.
        bases: MetaVRF's number of random features for this call, or ``"exact"``; by default the
            model's own. Another number gets new draws, the same ones in every call.
        hadamard: whether those are structured random features; by default as the model's are.
        precision: ``"full"``, or ``"fast"`` for fewer bits in the products with random features,
            for this call; by default the model's own.
        interval: stop once ``ci95`` is at most this, in the score's units. Skewed scores go on
            for longer, since an early stop would flatter them.

    Raises:
        ValueError: for a test or validation split with classes that the model was trained on, and
            for tasks that were embedded before the backbone changed.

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
    require_precision(precision)
    require_interval(interval)
    bases = None if bases is None else require_bases(bases)
    if hadamard not in (None, False, True):
        raise InputError(f"hadamard is {hadamard!r}; it must be True, False or None")
    if isinstance(tasks, Sequence):
        if way or shot or queries:
            raise InputError("fixed episodes have their own way, shot and queries; leave those out")
        if interval:
            raise InputError("all fixed episodes are scored; leave interval out")
        fixed = _checked_episodes(model, [tasks] if isinstance(tasks, Episode) else tasks)
        build_seeded(model, next((x for x in fixed if not is_classification(x)), fixed[0]), seed)
        variant = with_bases(model, bases, hadamard=hadamard)
        with at_precision(variant, precision):
            return _score_fixed(variant, fixed, seed)

    if isinstance(tasks, EmbeddedTasks):
        tasks.require_usable_by(model, seed)
        source, features, identity, bf16 = tasks.source, tasks.features, tasks.checksum, tasks.bf16
    else:
        require_tasks("tasks", tasks)
        require_held_out(model, tasks)
        build_seeded(model, tasks, seed)
        source, features, identity, bf16 = tasks, None, tasks_checksum(tasks), False
    shape = _shape_for(model, source, way, shot, queries)
    variant = with_bases(model, bases, hadamard=hadamard)
    with (
        evaluating(variant),
        seeded(seed, first_weight(model).device),
        at_precision(variant, precision),
        backbone_in_bfloat16(variant, bf16),
    ):
        if features is None:
            features = embed_inputs(variant, source)
        scored = score(variant, features, shape, episodes, seed, interval=interval)
    return scored._replace(drawn=f"of {shape} with seed {seed} from tasks {identity}")


def _shape_for(
    model: Method, tasks: Tasks, way: int | None, shot: int | None, queries: int | None
) -> TaskShape:
    """Return the shape to score at. What is not given is as in the model's training."""
    classes = len(tasks.names) if isinstance(tasks, ClassTasks) else 1
    usual = model.trained_shape or (TaskShape(5, 1, 0) if classes > 1 else TaskShape(1, 5, 0))
    shape = evaluation_shape(tasks, way or min(usual.way, classes), shot or usual.shot, queries)
    return TaskShape(*map(int, shape))


def _checked_episodes(model: Method, episodes: Sequence[Any]) -> list[Episode]:
    """Check a user's list of episodes, and return them as the model takes them."""
    if not episodes:
        raise InputError("the list of episodes is empty")
    checked = [as_episode(f"episode {place}", one) for place, one in enumerate(episodes)]
    if all(map(is_classification, checked)):
        checked = [with_class_numbers(episode, model.data_spec) for episode in checked]
    if len({episode.query_y.is_floating_point() for episode in checked}) > 1:
        raise InputError("some of the episodes are classification, and some regression")
    if first_weight(model).dtype != torch.float64:
        _require_float32_holds(checked)
    return checked


@torch.no_grad()
def _score_fixed(model: Method, episodes: list[Episode], seed: int) -> Score:
    """Score every task of a list of episodes."""
    start = clock(model)
    scores = []
    with evaluating(model), seeded(seed, first_weight(model).device):
        for x, y, query, targets in episodes:
            task = (for_module(model, part) for part in (x, y, query))
            scores.append(task_scores(model.predict(*task), for_module(model, targets)))
    each = torch.cat(scores).cpu().double()
    metric = "mse" if episodes[0].query_y.is_floating_point() else "accuracy"
    rate = len(each) / (clock(model) - start)
    parts = chain.from_iterable(episodes)
    return Score(metric, *mean_and_ci95(each), rate, each, f"fixed ones, {checksum(*parts)}")


def _require_float32_holds(episodes: list[Episode]) -> None:
    for place, (x, y, query, _) in enumerate(episodes):
        if x.dtype == torch.float64 and x.shape[2:] == query.shape[2:]:
            points = torch.cat([x.flatten(0, 1), query.flatten(0, 1)])
            require_float32_holds(f"the inputs of episode {place}", points)
        require_float32_holds(f"support_y of episode {place}", y.flatten(0, 1))

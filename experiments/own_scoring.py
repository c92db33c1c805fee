"""Draws few-shot tasks and scores the classifier on them, for the experiments on own data."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from experiments.harness.lab import Lab
from fastvrf.estimators import FewShotClassifier

SMOKE_DRAWS = 2  # the fewest that give an interval
ECE_BINS = 15


class LabeledTask(NamedTuple):
    """Examples with their labels, and queries with theirs."""

    x: np.ndarray
    y: np.ndarray
    query: np.ndarray
    truth: np.ndarray


def draw_count(lab: Lab, count: int) -> int:
    """Return how many draws to take, where a real experiment takes ``count``."""
    return SMOKE_DRAWS if lab.smoke else count


def draw_tasks(
    x: np.ndarray, y: np.ndarray, count: int, shot: int, way: int = 0, queries: int = 10**9
) -> Iterator[LabeledTask]:
    """Draw ``count`` tasks: by default of every class, with all its other rows as queries."""
    for seed in range(count):
        random = np.random.default_rng(seed)
        classes = np.unique(y)
        classes = random.choice(classes, way, replace=False) if way else classes
        members = [random.permutation(np.flatnonzero(y == name)) for name in classes]
        seen = np.concatenate([rows[:shot] for rows in members])
        new = np.concatenate([rows[shot : shot + queries] for rows in members])
        yield LabeledTask(x[seen], y[seen], x[new], y[new])


def accuracy_and_ece(
    tasks: Sequence[LabeledTask], make_model: Callable[[], FewShotClassifier] = FewShotClassifier
) -> list[str]:
    """Word the accuracy, and the expected calibration error of all the queries over equal bins."""
    right = []
    confidence = []
    for task in tasks:
        model = make_model().fit(task.x, task.y)
        right.append(model.predict(task.query) == task.truth)
        confidence.append(model.predict_proba(task.query).max(1))
    bins = np.minimum(np.ravel(confidence) * ECE_BINS, ECE_BINS - 1).astype(int)
    gaps = np.bincount(bins, np.ravel(confidence) - np.ravel(right))
    return [percent(np.mean(right, 1)), f"{100 * abs(gaps).sum() / len(bins):.1f}"]


def percent(scores: Sequence[float]) -> str:
    """Word the mean in percent, with its 95% interval if there are several scores."""
    if len(scores) == 1:
        return f"{100 * scores[0]:.2f}"
    return f"{100 * np.mean(scores):.2f} ± {196 * np.std(scores, ddof=1) / len(scores) ** 0.5:.2f}"

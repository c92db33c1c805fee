"""The classifier on Banking77: its accuracy, unlabeled pools, rejection and suggestions."""

from functools import partial

import numpy as np

from experiments.cached_classifier import CachedTextClassifier
from experiments.data_files import data_path
from experiments.harness.lab import Lab
from experiments.harness.tables import Table
from experiments.own_scoring import LabeledTask, accuracy_and_ece, draw_count, draw_tasks, percent
from fastvrf.nn.pretrained.sentences import DEFAULT_SENTENCE_MODEL

MINI = "sentence-transformers/all-MiniLM-L6-v2"
ENCODERS = {DEFAULT_SENTENCE_MODEL: "all-mpnet-base-v2, the default", MINI: "all-MiniLM-L6-v2"}
CLASS_NAMES = {"without": False, "with": None}  # None is the default, which uses these names
POOL = 2000
ROUNDS = 4
SMOKE_POOL = 40
SMOKE_CLASSES = 8
SMOKE_SENTENCES = 15  # of each class


def accuracy(lab: Lab) -> Table:
    """Score each encoder with and without the class names as examples."""
    test = _intents(lab, "test")
    rows = []
    for backbone in [MINI] if lab.smoke else ENCODERS:
        for shot in (10, 5, 1):
            x, y = _intents(lab, f"train_{max(shot, 5)}")
            if shot == 1:
                drawn = draw_tasks(x, y, draw_count(lab, 5), shot)
                tasks = [LabeledTask(task.x, task.y, *test) for task in drawn]
            else:
                tasks = [LabeledTask(x, y, *test)]
            row = [ENCODERS[backbone], str(shot)]
            for class_names in (None, False):
                model = partial(CachedTextClassifier, backbone=backbone, class_names=class_names)
                row += accuracy_and_ece(tasks, model)
            rows.append(row)
    head = ["encoder", "shots", "accuracy", "ECE"]
    return Table([*head, "accuracy without class names", "ECE without class names"], rows)


def unlabeled(lab: Lab) -> Table:
    """Measure what three pools of unlabeled sentences add to the accuracy."""
    x, y = _intents(lab, "train")
    test = _intents(lab, "test")
    rows = []
    for label, class_names in CLASS_NAMES.items():
        for shot in (1, 2, 5):
            scores = []
            for seed, task in enumerate(draw_tasks(x, y, draw_count(lab, 5), shot)):
                model = CachedTextClassifier(backbone=MINI, class_names=class_names)
                pools = [None, *_pools(task, _pool_size(lab), seed)]
                scores.append(
                    [model.fit(task.x, task.y, unlabeled=pool).score(*test) for pool in pools]
                )
            plain, *others = 100 * np.mean(scores, 0)
            gains = [_signed(other - plain) for other in others]
            rows.append([label, str(shot), f"{plain:.1f}", *gains])
    head = ["class names", "shots", "accuracy with no pool"]
    return Table([*head, "random pool", "unequal pool", "pool of 7 classes"], rows)


def rejection(lab: Lab) -> Table:
    """Learn every other class, and measure the leave-one-out score and ``reject``."""
    x, y = _intents(lab, "train")
    query, truth = _intents(lab, "test")
    known = np.unique(y)[::2]
    is_learned = np.isin(y, known)
    is_known = np.isin(truth, known)
    rows = []
    for shot in (2, 5, 10):
        results = []
        for task in draw_tasks(x[is_learned], y[is_learned], draw_count(lab, 5), shot):
            model = CachedTextClassifier(backbone=MINI, class_names=False).fit(task.x, task.y)
            rejected = model.reject(query)
            score = model.score(query[is_known], truth[is_known])
            shares = rejected[is_known].mean(), rejected[~is_known].mean()
            results.append([model.loo_accuracy_, score, *shares])
        rows.append([str(shot), *(f"{share:.1%}" for share in np.mean(results, 0))])
    head = ["shots", "leave-one-out accuracy", "test accuracy"]
    return Table([*head, "rejected, of known classes", "rejected, of unknown classes"], rows)


def suggestions(lab: Lab) -> Table:
    """Compare labeling the sentences that ``suggest`` chooses with labeling random ones."""
    tasks = list(draw_tasks(*_intents(lab, "train"), draw_count(lab, 3), shot=2))
    test = _intents(lab, "test")
    rows = []
    for label, suggested in {"by `suggest`": True, "at random": False}.items():
        models = (_actively_learned(task, _pool_size(lab), suggested) for task in tasks)
        rows.append([label, percent([model.score(*test) for model in models])])
    return Table(["sentences chosen", "accuracy"], rows)


def _intents(lab: Lab, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sentences and the labels of a split of Banking77."""

    def lines(name: str) -> np.ndarray:
        text = data_path(lab, "BANKING77", split, name).read_text(encoding="utf-8")
        return np.array(text.splitlines(), object)

    x = lines("seq.in")
    y = lines("label")
    if not lab.smoke:
        return x, y
    classes = np.unique(y)[:SMOKE_CLASSES]
    kept = np.concatenate([np.flatnonzero(y == name)[:SMOKE_SENTENCES] for name in classes])
    return x[kept], y[kept]


def _pool_size(lab: Lab) -> int:
    return SMOKE_POOL if lab.smoke else POOL


def _pools(task: LabeledTask, size: int, seed: int) -> list[np.ndarray]:
    """Draw from a task's queries a random pool, an unequal pool, and a pool of 7 classes."""
    random = np.random.default_rng(seed)
    classes, class_numbers = np.unique(task.truth, return_inverse=True)
    ranks = random.permutation(len(classes))[class_numbers]
    chances = 1 / (1 + ranks) ** 2
    return [
        random.choice(task.query, size, replace=False),
        random.choice(task.query, size, replace=False, p=chances / chances.sum()),
        task.query[ranks < 7],
    ]


def _actively_learned(task: LabeledTask, pool_size: int, suggested: bool) -> CachedTextClassifier:
    """Fit a task, then label suggested or random queries: in each round, as many as the classes."""
    count = len(np.unique(task.y))
    pool = np.random.default_rng(0).permutation(len(task.query))[:pool_size]
    model = CachedTextClassifier(backbone=MINI).fit(task.x, task.y)
    for _ in range(ROUNDS):
        chosen = model.suggest(task.query[pool], count) if suggested else np.arange(count)
        model.partial_fit(task.query[pool[chosen]], task.truth[pool[chosen]])
        pool = np.delete(pool, chosen)
    return model


def _signed(gain: float) -> str:
    """Word a gain with its sign, unless it rounds to zero."""
    text = f"{gain:+.1f}"
    return "0.0" if float(text) == 0 else text.replace("-", "−")


TABLES = [accuracy, unlabeled, rejection, suggestions]

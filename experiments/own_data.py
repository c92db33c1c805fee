"""Reproduces the figures of docs/own-data-results.md.

    python experiments/own_data.py [PART ...] [--data DIR] [--intents DIR] [--cache DIR]

Under ``--data``, ``photos`` needs ``cifar_fs/cifar100.zip``, and ``uci`` the folder ``uci``.
``texts``, ``unlabeled`` and ``acting`` need ``--intents``: the folder ``Datasets/BANKING77`` of
github.com/jianguoz/Few-Shot-Intent-Detection. Embeddings are computed once, and kept in the cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

from fastvrf._files import cache_folder
from fastvrf.estimators import FewShotClassifier, FewShotRegressor
from fastvrf.estimators.encoder_choice import open_backbone
from fastvrf.estimators.pretrained_encoders import TextEncoder
from fastvrf.nn.pretrained import DEFAULT_IMAGE_MODEL, sentences

MINI = "sentence-transformers/all-MiniLM-L6-v2"
IMAGES = 40  # the first of each test class, by name
Task = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # x, y, queries, their labels


def photos(options: argparse.Namespace) -> None:
    """Five-way accuracy on CIFAR-FS, beside nearest centroid and logistic regression."""
    features, labels = _embedded(options.data, options.cache / "cifar-fs-test.npz")
    print("| shots | ours | ECE | centroid, raw | unit | logistic, raw | unit |")
    for shot in (5, 2, 1):
        tasks = list(_draws(features, labels, 200, shot, way=5, queries=15))
        unit = [(normalize(x), y, normalize(query), truth) for x, y, query, truth in tasks]
        rivals = [
            _percent([rival(*task) for task in variant])
            for rival in (_centroid, _logistic)
            for variant in (tasks, unit)
        ]
        _row(shot, *_ours(tasks), *rivals)


def tables(options: argparse.Namespace) -> None:
    """Five-shot accuracy on scikit-learn's tables, beside a tuned SVC."""
    print("| data | ours | ECE | SVC, raw | SVC, standardized |")
    for name in ("digits", "wine", "iris", "breast_cancer"):
        tasks = list(_draws(*getattr(datasets, f"load_{name}")(return_X_y=True), 10, 5))
        rivals = [_percent([_svc(*task, standard) for task in tasks]) for standard in (False, True)]
        _row(name, *_ours(tasks), *rivals)


def regression(options: argparse.Namespace) -> None:
    """R² and the coverage of the 95% band, from 10 to 100 examples."""
    print("| data | examples | R² | within the 95% band |")
    sets = {
        "diabetes": datasets.load_diabetes(return_X_y=True, scaled=False),
        "Friedman 1": datasets.make_friedman1(500, noise=1, random_state=1),
    }
    for name, (x, y) in sets.items():
        for n in (10, 30, 100):
            scores = []
            for seed in range(10):
                seen, new = np.split(np.random.default_rng(seed).permutation(len(y)), [n])
                model = FewShotRegressor().fit(x[seen], y[seen])
                mean, std = model.predict(x[new], return_std=True)
                scores.append(
                    (model.score(x[new], y[new]), np.mean(abs(mean - y[new]) < 1.96 * std))
                )
            r2, covered = np.mean(scores, 0)
            _row(name, n, f"{r2:.2f}", f"{covered:.1%}")


def uci(options: argparse.Namespace) -> None:
    """The error on three UCI regression sets, from 1,000 examples."""
    print("| data | standardized RMSE | the worst draw | seconds, at most |")
    for name in ("pol", "kin40k", "protein"):
        rows, masks = (
            pd.read_csv(options.data / "uci" / name / f"{part}.csv.gz", header=None).to_numpy()
            for part in ("data", "test_mask")
        )
        train, test = rows[masks[:, 0] == 0], rows[masks[:, 0] == 1]
        errors, seconds = [], []
        for seed in range(10, 15):
            seen = np.random.default_rng(seed).choice(train, 1000, replace=False)
            start = time.perf_counter()
            mean = FewShotRegressor().fit(seen[:, :-1], seen[:, -1]).predict(test[:, :-1])
            seconds.append(time.perf_counter() - start)
            errors.append(np.sqrt(np.mean((mean - test[:, -1]) ** 2)) / train[:, -1].std())
        _row(name, f"{np.mean(errors):.3f}", f"{max(errors):.3f}", f"{max(seconds):.1f}")


def texts(options: argparse.Namespace) -> None:
    """Accuracy on Banking77, with and without the class names as examples."""
    print("| encoder | shots | accuracy | ECE | without class names | ECE |")
    test = _intents(options, "test")
    for backbone in (sentences.DEFAULT_SENTENCE_MODEL, MINI):
        for shot in (10, 5, 1):
            x, y = _intents(options, f"train_{max(shot, 5)}")
            draws = [task[:2] for task in _draws(x, y, 5, 1)] if shot == 1 else [(x, y)]
            tasks = [(*draw, *test) for draw in draws]
            results = [_ours(tasks, backbone=backbone, class_names=use) for use in (None, False)]
            _row(backbone.partition("/")[2], shot, *results[0], *results[1])


def unlabeled(options: argparse.Namespace) -> None:
    """What three pools of unlabeled sentences add to the accuracy on Banking77."""
    print("| class names | shots | none | 2,000 at random | unequal | 7 classes alone |")
    (x, y), test = _intents(options, "train"), _intents(options, "test")
    for use, shot in ((False, 1), (False, 2), (False, 5), (None, 1), (None, 2), (None, 5)):
        scores = []
        for seed, (seen, labels, rest, hidden) in enumerate(_draws(x, y, 5, shot)):
            random = np.random.default_rng(seed)
            ranks = random.permutation(77)[np.unique(hidden, return_inverse=True)[1]]
            chances = 1 / (1 + ranks) ** 2
            pools = [None, random.choice(rest, 2000, replace=False)]
            pools += [random.choice(rest, 2000, False, chances / chances.sum()), rest[ranks < 7]]
            model = _Classifier(backbone=MINI, class_names=use)
            scores.append([model.fit(seen, labels, unlabeled=p).score(*test) for p in pools])
        plain, *others = 100 * np.mean(scores, 0)
        _row(use is None, shot, f"{plain:.1f}", *(f"{other - plain:+.1f}" for other in others))


def acting(options: argparse.Namespace) -> None:
    """How well the leave-one-out score, ``reject`` and ``suggest`` serve on Banking77."""
    (x, y), (query, truth) = _intents(options, "train"), _intents(options, "test")
    print("| shots | leave-one-out | true | members lost at 0.05 | strangers rejected |")
    known = np.unique(y)[::2]
    members, inside = np.isin(y, known), np.isin(truth, known)
    for shot in (2, 5, 10):
        results = []
        for seen, labels, *_ in _draws(x[members], y[members], 5, shot):
            model = _Classifier(backbone=MINI, class_names=False).fit(seen, labels)
            rejected, score = model.reject(query), model.score(query[inside], truth[inside])
            shares = rejected[inside].mean(), rejected[~inside].mean()
            results.append([model.loo_accuracy_, score, *shares])
        _row(shot, *(f"{share:.1%}" for share in np.mean(results, 0)))
    print("| from 2 shots, 4 rounds of 77 more labels | at random | suggested |")
    scores = [
        [_actively_learned(*task, suggested).score(query, truth) for suggested in (False, True)]
        for task in _draws(x, y, 3, 2)
    ]
    _row("accuracy", *map(_percent, np.transpose(scores)))


def scale(options: argparse.Namespace) -> None:
    """The time and memory of the commands, for many classes and many queries."""
    random = np.random.default_rng(0)
    labels = np.arange(1000).repeat(5)
    centers = random.normal(size=(1000, 384))
    features = (centers[labels] + 2 * random.normal(size=(5000, 384))).astype(np.float32)
    print("| command | CPU seconds | peak MiB |")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "large.npz"), features=features, labels=labels)
        np.savez(Path(folder, "small.npz"), features=features[:100], labels=labels[:100])
        _row("fit, 1,000 × 5", *_cost("fit large.npz --out large", folder))
        _cost("fit small.npz --out small", folder)
        for rows in (10_000, 300_000):
            np.savez(Path(folder, "new.npz"), features=np.resize(features, (rows, 384)))
            _row(f"predict, {rows:,} rows", *_cost("predict small new.npz --out new.csv", folder))


class _CachedTextEncoder(TextEncoder):
    """Embeds each text once, over all fits and runs."""

    def __init__(self, name: str) -> None:
        super().__init__(sentences.SentenceEncoder(name), torch.device("cpu"))
        self.path = options.cache / f"{name.partition('/')[2]}.pt"
        self.known = torch.load(self.path) if self.path.exists() else {}

    def encode_texts(self, texts: Sequence[str], on_progress: Any = None) -> torch.Tensor:
        if new := sorted({*texts} - {*self.known}):
            self.known |= zip(new, super().encode_texts(new), strict=True)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(self.known, self.path)
        return torch.stack([self.known[text] for text in texts])


class _Classifier(FewShotClassifier):
    """The classifier, with one cached encoder for each backbone."""

    encoders = staticmethod(cache(_CachedTextEncoder))

    def _open_encoder(self, inputs: Any, use_head: bool) -> Any:
        if self.backbone:
            return self.encoders(self.backbone)
        return super()._open_encoder(inputs, use_head)


def _intents(options: argparse.Namespace, split: str) -> tuple[np.ndarray, ...]:
    """The sentences and the labels of a split of Banking77."""
    files = (options.intents / split / name for name in ("seq.in", "label"))
    return tuple(np.array(file.read_text(encoding="utf-8").splitlines(), object) for file in files)


def _actively_learned(
    x: np.ndarray, y: np.ndarray, rest: np.ndarray, hidden: np.ndarray, suggested: bool
) -> Any:
    """A classifier after four rounds of labeling suggested or random sentences, of 2,000."""
    rows = np.random.default_rng(0).permutation(len(rest))[:2000]
    model = _Classifier(backbone=MINI).fit(x, y)
    for _ in range(4):
        chosen = model.suggest(rest[rows], 77) if suggested else np.arange(77)
        model.partial_fit(rest[rows[chosen]], hidden[rows[chosen]])
        rows = np.delete(rows, chosen)
    return model


def _embedded(data: Path, cached: Path) -> tuple[np.ndarray, np.ndarray]:
    """The features and the labels of CIFAR-FS's test images, computed once."""
    if not cached.exists():
        with zipfile.ZipFile(data / "cifar_fs/cifar100.zip") as archive:
            classes = archive.read("cifar100/splits/bertinetto/test.txt").decode().split()
            files = sorted(name for name in archive.namelist() if name.endswith(".png"))
            names = [n for c in classes for n in [f for f in files if f"/{c}/" in f][:IMAGES]]
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(archive.extract(name, folder)) for name in names]
                encoder = open_backbone(DEFAULT_IMAGE_MODEL, torch.device("cpu"), "images")
                features = torch.cat([batch.features for batch in encoder.encode_images(paths)])
        cached.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cached, features=features.float().numpy(), labels=np.repeat(classes, IMAGES))
    with np.load(cached) as arrays:
        return arrays["features"].astype(float), arrays["labels"]


def _draws(
    x: np.ndarray, y: np.ndarray, count: int, shot: int, way: int = 0, queries: int = 10**9
) -> Iterator[Task]:
    """Draw ``count`` tasks: by default of every class, with all its other rows as queries."""
    for seed in range(count):
        random, classes = np.random.default_rng(seed), np.unique(y)
        classes = random.choice(classes, way, replace=False) if way else classes
        members = [random.permutation(np.flatnonzero(y == name)) for name in classes]
        seen = np.concatenate([rows[:shot] for rows in members])
        new = np.concatenate([rows[shot : shot + queries] for rows in members])
        yield x[seen], y[seen], x[new], y[new]


def _ours(tasks: list[Task], **parameters: Any) -> tuple[str, str]:
    """Accuracy, and the expected calibration error of all the queries over 15 equal bins."""
    right, confidence = [], []
    for x, y, query, truth in tasks:
        model = _Classifier(**parameters).fit(x, y)
        right.append(model.predict(query) == truth)
        confidence.append(model.predict_proba(query).max(1))
    bins = np.minimum(np.ravel(confidence) * 15, 14).astype(int)
    gaps = np.bincount(bins, np.ravel(confidence) - np.ravel(right))
    return _percent(np.mean(right, 1)), f"{100 * abs(gaps).sum() / len(bins):.1f}"


def _centroid(x: np.ndarray, y: np.ndarray, query: np.ndarray, truth: np.ndarray) -> float:
    classes = np.unique(y)
    means = np.stack([x[y == name].mean(0) for name in classes])
    return np.mean(classes[np.square(query[:, None] - means).sum(2).argmin(1)] == truth)


def _logistic(x: np.ndarray, y: np.ndarray, query: np.ndarray, truth: np.ndarray) -> float:
    return LogisticRegression(max_iter=1000).fit(x, y).score(query, truth)


def _svc(
    x: np.ndarray, y: np.ndarray, query: np.ndarray, truth: np.ndarray, standard: bool
) -> float:
    scaler = StandardScaler(with_std=standard).fit(x)
    x, query = scaler.transform(x), scaler.transform(query)
    grid = {"C": [0.1, 1, 10, 100, 1000], "gamma": np.logspace(-2, 1, 4) / x.var(0).sum()}
    return GridSearchCV(SVC(), grid, cv=5).fit(x, y).score(query, truth)


def _cost(command: str, folder: str) -> tuple[str, str]:
    """The CPU seconds and the peak MiB of a command, in a process of its own on one thread."""
    program = (
        "import sys, time; from fastvrf.cli import main; assert main(sys.argv[1:]) == 0; "
        "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, *command.split(), "--device", "cpu"],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    seconds, kibibytes = map(float, result.stdout.split()[-2:])
    return f"{seconds:.1f}", f"{kibibytes / 1024:,.0f}"


def _percent(scores: list[float]) -> str:
    """The mean in percent, with its 95% interval if there are several scores."""
    if len(scores) == 1:
        return f"{100 * scores[0]:.2f}"
    return f"{100 * np.mean(scores):.2f} ± {196 * np.std(scores, ddof=1) / len(scores) ** 0.5:.2f}"


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (photos, tables, regression, uci, texts, unlabeled, acting, scale)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--data", type=Path, default=os.environ.get("FASTVRF_DATA", "."))
    parser.add_argument("--intents", type=Path, default="BANKING77")
    parser.add_argument("--cache", type=Path, default=cache_folder())
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)

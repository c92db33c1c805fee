"""The classifier on CIFAR-FS's photographs, beside two baselines on the same features."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from experiments.data_files import data_path
from experiments.harness.lab import Lab
from experiments.harness.tables import Table
from experiments.own_scoring import LabeledTask, accuracy_and_ece, draw_count, draw_tasks, percent
from fastvrf._files import cache_folder
from fastvrf.estimators.encoder_choice import open_backbone
from fastvrf.nn.pretrained import DEFAULT_IMAGE_MODEL

WAY = 5
IMAGES = 40  # the first of each test class, by name
SMOKE_IMAGES = 6


def accuracy(lab: Lab) -> Table:
    """Score five-way tasks, beside the nearest centroid and logistic regression."""
    features, labels = _embedded(lab)
    rows = []
    for shot in (5, 2, 1):
        raw = list(draw_tasks(features, labels, draw_count(lab, 200), shot, way=WAY, queries=15))
        unit = [task._replace(x=normalize(task.x), query=normalize(task.query)) for task in raw]
        baselines = [
            percent([baseline(task) for task in tasks])
            for baseline in (_centroid, _logistic)
            for tasks in (raw, unit)
        ]
        rows.append([str(shot), *accuracy_and_ece(raw), *baselines])
    head = ["shots", "fastvrf", "ECE", "nearest centroid, raw", "nearest centroid, unit length"]
    return Table([*head, "logistic regression, raw", "logistic regression, unit length"], rows)


def _centroid(task: LabeledTask) -> float:
    classes = np.unique(task.y)
    means = np.stack([task.x[task.y == name].mean(0) for name in classes])
    nearest = np.square(task.query[:, None] - means).sum(2).argmin(1)
    return np.mean(classes[nearest] == task.truth)


def _logistic(task: LabeledTask) -> float:
    return LogisticRegression(max_iter=1000).fit(task.x, task.y).score(task.query, task.truth)


def _embedded(lab: Lab) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and the labels of CIFAR-FS's test images, which are computed once."""
    cached = (lab.runs if lab.smoke else cache_folder()) / "cifar-fs-test.npz"
    if not cached.exists():
        features, labels = _embed(lab)
        cached.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cached, features=features, labels=labels)
    with np.load(cached) as arrays:
        return arrays["features"].astype(float), arrays["labels"]


def _embed(lab: Lab) -> tuple[np.ndarray, np.ndarray]:
    count = SMOKE_IMAGES if lab.smoke else IMAGES
    with zipfile.ZipFile(data_path(lab, "cifar_fs", "cifar100.zip")) as archive:
        classes = archive.read("cifar100/splits/bertinetto/test.txt").decode().split()
        if lab.smoke:
            classes = classes[:WAY]
        files = sorted(name for name in archive.namelist() if name.endswith(".png"))
        names = []
        for label in classes:
            names += [name for name in files if f"/{label}/" in name][:count]
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(archive.extract(name, folder)) for name in names]
            encoder = open_backbone(DEFAULT_IMAGE_MODEL, torch.device("cpu"), "images")
            features = torch.cat([batch.features for batch in encoder.encode_images(paths)])
    return features.float().numpy(), np.repeat(classes, count)


TABLES = [accuracy]

"""Meta-training on frozen sentence embeddings of Banking77's intents, split by class.

Each model's settings are chosen from its grid, on the validation classes. The embeddings are
computed once, and kept in the cache.
"""

import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from experiments.data_files import data_path
from experiments.harness.lab import SMOKE_STEPS, Lab
from experiments.harness.tables import Table, shape_names
from fastvrf._files import cache_folder
from fastvrf.data import load_dataset
from fastvrf.methods import R2D2, MetaVRF, Method, ProtoNet
from fastvrf.nn import backbones
from fastvrf.nn.pretrained.sentences import SentenceEncoder
from fastvrf.training import evaluate, train

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 384
STEPS = 1000
SEEDS = (0, 1, 2)
SHAPES = [(5, 1), (5, 5), (15, 1), (15, 5)]
SMOKE_SENTENCES = 20  # of each class: 5 shots and 15 queries
RATES = (1e-4, 3e-4, 1e-3)
SCALES = (5, 10, 20, 40)  # the first value of a rival's learned factor on its logits
GAINS = (7, 20)  # on R2-D2's features, which it divides by √384: first ridges of 0.8 and 0.1


class Length(nn.Module):
    """Multiplies the features by a gain, after scaling them to unit length if asked."""

    def __init__(self, gain: float, unit: bool) -> None:
        super().__init__()
        self.gain = gain
        self.unit = unit

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * (nn.functional.normalize(x, dim=-1) if self.unit else x)


def linear(gain: float = 1.0, unit: bool = False) -> nn.Module:
    return nn.Sequential(backbones.linear((WIDTH,)), Length(gain, unit))


class Setting(NamedTuple):
    rate: float
    scale: float | None = None
    gain: float = 1.0


def grid(*axes: tuple[float, ...]) -> list[Setting]:
    """Every learning rate, with every combination of the further values."""
    return [Setting(*values) for values in product(RATES, *axes)]


MODELS: dict[str, tuple[Callable[[float], Method], list[Setting]]] = {
    "MetaVRF": (lambda _: MetaVRF(linear()), grid()),
    "with `infer=False`": (lambda _: MetaVRF(linear(), infer=False), grid()),
    "with `prototypes=True`": (lambda _: MetaVRF(linear(), prototypes=True), grid()),
    "R2-D2": (lambda gain: R2D2(linear(gain)), grid(SCALES, GAINS)),
    "R2-D2 on features of unit length": (
        lambda gain: R2D2(linear(gain, unit=True)),
        grid(SCALES, GAINS),
    ),
    "ProtoNet": (lambda _: ProtoNet(linear()), grid(SCALES)),
    "ProtoNet on features of unit length": (lambda _: ProtoNet(linear(unit=True)), grid(SCALES)),
}


def accuracy(lab: Lab) -> Table:
    """Score each model over the seeds, at the setting that validates best."""
    path = _embedded(lab)
    tasks, validation, test = (load_dataset(path, split) for split in ("train", "val", "test"))
    steps = SMOKE_STEPS if lab.smoke else STEPS

    def trained(make: Callable[[float], Method], setting: Setting, seed: int) -> Method:
        torch.manual_seed(seed)
        model = make(setting.gain).prepare(tasks)
        if setting.scale:
            nn.init.constant_(getattr(model, "head", model).log_scale, np.log(setting.scale))
        rate = setting.rate
        return train(model, tasks, steps=steps, learning_rate=rate, seed=seed, progress=False)

    def validated(model: Method) -> float:
        episodes = lab.episodes(200)
        return sum(
            evaluate(model, validation, way=12, shot=shot, episodes=episodes).mean
            for shot in (1, 5)
        )

    def scores(model: Method) -> list[float]:
        episodes = lab.episodes(500)
        return [
            evaluate(model, test, way=way, shot=shot, episodes=episodes).mean
            for way, shot in SHAPES
        ]

    untrained = scores(ProtoNet(backbones.identity((WIDTH,))))
    rows = [["class means, untrained", *(f"{score:.1f}" for score in untrained)]]
    for name, (make, settings) in MODELS.items():
        tried = settings[:1] if lab.smoke else settings
        candidates = [trained(make, setting, SEEDS[0]) for setting in tried]
        best = np.argmax([validated(model) for model in candidates])
        print(f"{name}: chose {tried[best]}", flush=True)
        models = [candidates[best], *(trained(make, tried[best], seed) for seed in SEEDS[1:])]
        columns = np.transpose([scores(model) for model in models])
        cells = [f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in columns]
        rows.append([name, *cells])
    return Table(["model", *shape_names(SHAPES)], rows)


def speed(lab: Lab) -> Table:
    """Measure steps a second: the median of three rounds, in which the backends take turns."""
    tasks = load_dataset(_embedded(lab), "train")

    def rate(backend: str, bases: int | str, way: int, shot: int, steps: int) -> float:
        steps = SMOKE_STEPS if lab.smoke else steps
        model = MetaVRF(linear(), bases=bases, backend=backend).prepare(tasks)
        start = time.perf_counter()
        train(model, tasks, steps=steps, way=way, shot=shot, queries=5, turns=1, progress=False)
        return steps / (time.perf_counter() - start)

    rows = []
    for way, shot, steps in [(5, 1, 100), (50, 5, 20)]:
        for bases, label in {"exact": "exact", 2048: "2,048"}.items():
            rounds = [
                [rate(backend, bases, way, shot, steps) for backend in ("cpu", "reference")]
                for _ in range(1 if lab.smoke else 3)
            ]
            cpu, reference = np.median(rounds, 0)
            task = f"{way}-way {shot}-shot" if bases == "exact" else ""
            rows.append([task, label, f"{cpu:.0f}", f"{reference:.0f}", f"{cpu / reference:.1f}×"])
    return Table(["task", "random features", '`backend="cpu"`', '`"reference"`', "ratio"], rows)


def _embedded(lab: Lab) -> Path:
    """Return the file of the sentences' features and labels, which is computed once."""
    path = (lab.runs if lab.smoke else cache_folder()) / "banking77-minilm.npz"
    if not path.exists():
        table = pd.read_csv(data_path(lab, "banking77", "train.csv.gz"))
        if lab.smoke:
            table = table.groupby("category").head(SMOKE_SENTENCES)
        features = SentenceEncoder(ENCODER).eval()(list(table["text"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, features=features.numpy(), labels=table["category"].to_numpy(str))
    return path


TABLES = [accuracy, speed]

"""Meta-training on frozen sentence embeddings of Banking77's intents, split by class.

    python experiments/banking77.py [accuracy] [speed] [--data DIR]

``--data`` holds ``banking77/train.csv.gz``. Each model's settings are chosen from its grid, on the
validation classes. The embeddings are computed once, and kept in the cache.
"""

import argparse
import os
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fastvrf._files import cache_folder
from fastvrf.data import load_dataset
from fastvrf.methods import R2D2, MetaVRF, Method, ProtoNet
from fastvrf.nn import backbones
from fastvrf.nn.pretrained.sentences import SentenceEncoder
from fastvrf.training import evaluate, train

ENCODER, WIDTH = "sentence-transformers/all-MiniLM-L6-v2", 384
STEPS, SEEDS = 1000, (0, 1, 2)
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
    "with infer=False": (lambda _: MetaVRF(linear(), infer=False), grid()),
    "with prototypes=True": (lambda _: MetaVRF(linear(), prototypes=True), grid()),
    "R2-D2": (lambda gain: R2D2(linear(gain)), grid(SCALES, GAINS)),
    "R2-D2, unit length": (lambda gain: R2D2(linear(gain, unit=True)), grid(SCALES, GAINS)),
    "ProtoNet": (lambda _: ProtoNet(linear()), grid(SCALES)),
    "ProtoNet, unit length": (lambda _: ProtoNet(linear(unit=True)), grid(SCALES)),
}


def accuracy(path: Path) -> None:
    """Each model's test accuracy over the seeds, at the setting that validates best."""
    tasks, validation, test = (load_dataset(path, split) for split in ("train", "val", "test"))

    def trained(make: Callable[[float], Method], setting: Setting, seed: int) -> Method:
        torch.manual_seed(seed)
        model = make(setting.gain).prepare(tasks)
        if setting.scale:
            nn.init.constant_(getattr(model, "head", model).log_scale, np.log(setting.scale))
        rate = setting.rate
        return train(model, tasks, steps=STEPS, learning_rate=rate, seed=seed, progress=False)

    def validated(model: Method) -> float:
        return sum(evaluate(model, validation, way=12, shot=k, episodes=200).mean for k in (1, 5))

    def scores(model: Method) -> list[float]:
        shapes = product((5, 15), (1, 5))
        return [evaluate(model, test, way=way, shot=k, episodes=500).mean for way, k in shapes]

    print("| model | chosen | 5-way 1-shot | 5-shot | 15-way 1-shot | 5-shot |")
    untrained = scores(ProtoNet(backbones.identity((WIDTH,))))
    print("| class means, untrained | |", " | ".join(f"{x:.1f}" for x in untrained), "|")
    for name, (make, settings) in MODELS.items():
        candidates = [trained(make, setting, SEEDS[0]) for setting in settings]
        best = np.argmax([validated(model) for model in candidates])
        models = [candidates[best], *(trained(make, settings[best], seed) for seed in SEEDS[1:])]
        columns = np.transpose([scores(model) for model in models])
        cells = [f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in columns]
        print(f"| {name} | {settings[best]} |", " | ".join(cells), "|", flush=True)


def speed(path: Path) -> None:
    """Steps a second: the median of three rounds, in which the backends take turns."""
    tasks = load_dataset(path, "train")

    def rate(backend: str, bases: int | str, way: int, shot: int, steps: int) -> float:
        model = MetaVRF(linear(), bases=bases, backend=backend).prepare(tasks)
        start = time.perf_counter()
        train(model, tasks, steps=steps, way=way, shot=shot, queries=5, turns=1, progress=False)
        return steps / (time.perf_counter() - start)

    print("| task | random features | cpu | reference |")
    for (way, shot, steps), bases in product([(5, 1, 100), (50, 5, 20)], ("exact", 2048)):
        rounds = [[rate(b, bases, way, shot, steps) for b in ("cpu", "reference")] for _ in "abc"]
        ours, plain = np.median(rounds, 0)
        print(f"| {way}-way {shot}-shot | {bases} | {ours:.1f} | {plain:.1f} |", flush=True)


def embedded(data: Path) -> Path:
    """The file of the sentences' features and labels, computed once."""
    if not (path := cache_folder() / "banking77-minilm.npz").exists():
        table = pd.read_csv(data / "banking77/train.csv.gz")
        features = SentenceEncoder(ENCODER).eval()(list(table["text"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, features=features.numpy(), labels=table["category"].to_numpy(str))
    return path


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default both")
    parser.add_argument("--data", type=Path, default=os.environ.get("FASTVRF_DATA", "."))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    for part in options.parts or parts:
        parts[part](embedded(options.data))

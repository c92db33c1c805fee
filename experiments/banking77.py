"""Meta-training on frozen sentence embeddings of Banking77's intents, split by class.

    python experiments/banking77.py [accuracy] [speed] [--data DIR]

``--data`` holds ``banking77/train.csv.gz``. Each model's settings are chosen from one grid, on the
validation classes. The embeddings are computed once, and kept in the cache.
"""

import argparse
import os
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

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
GAINS = (4.0, 12.0, 36.0)  # the rivals' first scales suit features much longer than these


class Length(nn.Module):
    """Multiplies the features by a gain, after scaling them to unit length if asked."""

    def __init__(self, gain: float, unit: bool) -> None:
        super().__init__()
        self.gain, self.unit = gain, unit

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * (nn.functional.normalize(x, dim=-1) if self.unit else x)


def linear(gain: float = 1.0, unit: bool = False) -> nn.Module:
    return nn.Sequential(backbones.linear((WIDTH,)), Length(gain, unit))


MODELS: dict[str, tuple[Callable[[float], Method], tuple[float, ...]]] = {
    "MetaVRF": (lambda _: MetaVRF(linear()), (1.0,)),
    "with infer=False": (lambda _: MetaVRF(linear(), infer=False), (1.0,)),
    "with prototypes=True": (lambda _: MetaVRF(linear(), prototypes=True), (1.0,)),
    "R2-D2": (lambda gain: R2D2(linear(gain)), GAINS),
    "R2-D2, unit length": (lambda gain: R2D2(linear(gain, unit=True)), GAINS),
    "ProtoNet": (lambda gain: ProtoNet(linear(gain)), GAINS),
    "ProtoNet, unit length": (lambda gain: ProtoNet(linear(gain, unit=True)), GAINS),
}


def accuracy(path: Path) -> None:
    tasks, validation, test = (load_dataset(path, split) for split in ("train", "val", "test"))

    def trained(make: Callable[[float], Method], gain: float, rate: float, seed: int) -> Method:
        torch.manual_seed(seed)
        return train(make(gain), tasks, steps=STEPS, learning_rate=rate, seed=seed, progress=False)

    def validated(model: Method) -> float:
        return sum(evaluate(model, validation, way=12, shot=k, episodes=200).mean for k in (1, 5))

    def scores(model: Method) -> list[float]:
        shapes = product((5, 15), (1, 5))
        return [evaluate(model, test, way=way, shot=k, episodes=500).mean for way, k in shapes]

    print("| model | gain, rate | 5-way 1-shot | 5-shot | 15-way 1-shot | 5-shot |")
    untrained = scores(ProtoNet(backbones.identity((WIDTH,))))
    print("| class means, untrained | |", " | ".join(f"{x:.1f}" for x in untrained), "|")
    for name, (make, gains) in MODELS.items():
        grid = {pair: trained(make, *pair, SEEDS[0]) for pair in product(gains, RATES)}
        best = max(grid, key=lambda pair: validated(grid[pair]))
        models = [grid[best], *(trained(make, *best, seed) for seed in SEEDS[1:])]
        columns = np.transpose([scores(model) for model in models])
        cells = [f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in columns]
        print(f"| {name} | {best[0]:g}, {best[1]:g} |", " | ".join(cells), "|", flush=True)


def speed(path: Path) -> None:
    """Steps a second: the median of three rounds, in which the back ends take turns."""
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
    for part in options.parts or parts:
        parts[part](embedded(options.data))

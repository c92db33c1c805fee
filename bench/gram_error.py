"""The error of a random-feature gram against its time, for each kind of draws."""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

import fastvrf
from bench import machine
from fastvrf._accuracy import rms
from fastvrf.covariances import RBF
from fastvrf.diagnostics.memory import warm_allocator
from fastvrf.nn import RandomFeatures

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "gram-error.png"
KINDS = {
    "dense cosines": ("gaussian", "cos"),
    "dense pairs": ("gaussian", "sincos"),
    "orthogonal pairs": ("orthogonal", "sincos"),
    "Hadamard pairs": ("hadamard", "sincos"),
}
COLORS = "#969696", "#9ecae1", "#08519c", "#d94801"
POINTS = 100


class Point(NamedTuple):
    features: int
    seconds: float
    error: float


def measure(x: Tensor, count: int, draws: int, turns: int) -> list[Point]:
    """Of each kind: the median time, and the error pooled over the draws."""
    exact, errors = fastvrf.gram(RBF(1.0), x.double()), []
    runs: list[Callable[[], Tensor]] = []
    for kind, activation in KINDS.values():
        new = partial(RandomFeatures, x.shape[1], count, kind=kind, activation=activation)
        errors.append(rms(torch.stack([new().gram(x) - exact for _ in range(draws)])))
        runs.append(partial(new().gram, x))
    times = machine.in_turns(runs, turns, time.perf_counter)
    return [Point(count, *pair) for pair in zip(times, errors, strict=True)]


def draw(curves: dict[str, Sequence[Point]], width: int, path: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for (label, points), color in zip(curves.items(), COLORS, strict=True):
        times, errors = zip(*[(1e3 * p.seconds, p.error) for p in points], strict=True)
        axes.loglog(times, errors, "o-", color=color, label=label)
    first, last = points[0].features, points[-1].features
    axes.set_title(f"{POINTS} points of width {width:,}; D = {first:,} to {last:,}", fontsize=10)
    axes.set(xlabel="time of the gram, ms", ylabel="root-mean-square error")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.gram_error", description=__doc__)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--features", type=int, nargs="+", default=[512 << k for k in range(8)])
    parser.add_argument("--draws", type=int, default=8, help="to pool the error over")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--out", type=Path, default=FIGURE)
    args = parser.parse_args(arguments)
    torch.manual_seed(0)
    warm_allocator()
    x = torch.randn(POINTS, args.width) / math.sqrt(2 * args.width)  # a lengthscale apart
    rows = [measure(x, count, args.draws, args.turns) for count in args.features]
    draw(dict(zip(KINDS, zip(*rows, strict=True), strict=True)), args.width, args.out)
    print("| D |", " | ".join(f"{label}: ms, error" for label in KINDS), "|")
    print("| --- " * (1 + len(KINDS)) + "|")
    for row in rows:
        cells = " | ".join(f"{1e3 * p.seconds:.3g}, {p.error:.2g}" for p in row)
        print(f"| {row[0].features:,} | {cells} |")


if __name__ == "__main__":
    main()

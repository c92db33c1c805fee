"""The error of a random-feature gram against its time, for each kind of draws."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import fastvrf
from bench.harness.case import Case, Part, Prepare, Prepared
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import Row, by_case, milliseconds, table
from fastvrf._accuracy import rms
from fastvrf.covariances import RBF
from fastvrf.diagnostics.problems import RandomTensors
from fastvrf.nn import RandomFeatures

KINDS = {
    "dense cosines": {"kind": "gaussian", "activation": "cos"},
    "dense pairs": {"kind": "gaussian", "activation": "sincos"},
    "orthogonal pairs": {"kind": "orthogonal", "activation": "sincos"},
    "Hadamard pairs": {"kind": "hadamard", "activation": "sincos"},
}
COLORS = "#969696", "#9ecae1", "#08519c", "#d94801"
POINTS = 100
DRAWS = 8  # to pool the error over


def cases(options: Options) -> Iterator[Case]:
    width = 64 if options.smoke else 256
    for count in [128, 2048] if options.smoke else [512 << power for power in range(8)]:
        yield Case(f"gram-error {count}-features", list(KINDS), partial(_set_up, width, count))


def _set_up(width: int, count: int) -> Prepare:
    x = RandomTensors().normal(POINTS, width) / math.sqrt(2 * width)  # a lengthscale apart
    exact = fastvrf.gram(RBF(1.0), x.double())

    def prepare(contender: str) -> Prepared:
        new_features = partial(RandomFeatures, width, count, **KINDS[contender])
        error = rms(torch.stack([new_features().gram(x) - exact for _ in range(DRAWS)]))
        figures = {"error": error, "features": count, "width": width}
        return Prepared(partial(new_features().gram, x), figures)

    return prepare


def tables(results: Results) -> list[str]:
    def figures(row: Row | None) -> str:
        return f"{milliseconds(row)}, {row['error']:.2g}" if row else ""

    rows = [
        [case, *(figures(found.get(kind)) for kind in KINDS)]
        for case, found in by_case(results, "gram-error").items()
    ]
    return [table("Milliseconds, and the Gram matrix's error", ["case", *KINDS], rows)]


def draw(results: Results, docs: Path) -> None:
    """Draw a line of error against time for each kind of draws."""
    from matplotlib.figure import Figure

    rows = [row for found in by_case(results, "gram-error").values() for row in found.values()]
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for kind, color in zip(KINDS, COLORS, strict=True):
        times = [1e3 * row["seconds"] for row in rows if row["contender"] == kind]
        errors = [row["error"] for row in rows if row["contender"] == kind]
        axes.loglog(times, errors, "o-", color=color, label=kind)
    counts = f"D = {rows[0]['features']:,} to {rows[-1]['features']:,}"
    axes.set_title(f"{POINTS} points of width {rows[0]['width']:,}; {counts}", fontsize=10)
    axes.set(xlabel="time of the gram, ms", ylabel="root-mean-square error")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(docs / "figures" / "gram-error.png", dpi=130)


PART = Part(cases, tables, draw=draw, in_manual=False, cpu_only=True)

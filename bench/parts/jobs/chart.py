"""The README's chart: the speed-up in every benchmark case, losses included."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench.harness.result_files import Results, hardware
from bench.parts.jobs.comparisons import (
    FAST_OVER_ALL,
    OVER_FLOAT32,
    OVER_PLAIN,
    Comparison,
    comparisons,
    label,
)
from fastvrf.diagnostics.jobs import TITLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BARS = [  # each one's name, speed-up, color, and place beside its case
    ("over plain PyTorch", OVER_PLAIN, "#9ecae1", -1),
    ("over the fastest float32 baseline", OVER_FLOAT32, "#08519c", 0),
    ('precision="fast", over the fastest of any precision', FAST_OVER_ALL, "#d94801", 1),
]
HEIGHT = 0.28  # of a bar
TICKS = [2.0**power for power in range(-3, 9)]


def draw(results: Results, docs: Path) -> None:
    """Draw a panel for each job, all on one scale."""
    from matplotlib.figure import Figure

    compared = comparisons(results)
    if not compared:
        return
    ratios = [each.speed_up(match) or 1 for each in compared for _, match, _, _ in BARS]
    figure = Figure(figsize=(9, 6.8), layout="constrained")
    for axes, (job, title) in zip(figure.subplots(2, 2).flat, TITLES.items(), strict=True):
        _draw_panel(axes, title, [each for each in compared if each.cell.job == job])
        axes.set_xlim(0.85 * min(1, *ratios), 1.7 * max(ratios))
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(BARS), frameon=False, fontsize=9)
    figure.suptitle(f"How many times as fast fastvrf is ({hardware(results)})")
    figure.savefig(docs / f"speed-{results['device']}.png", dpi=150)


def _draw_panel(axes: "Axes", title: str, cases: Sequence[Comparison]) -> None:
    """Draw each case's bars, which start at a speed-up of 1."""
    for name, match, color, offset in BARS:
        values = {
            index + HEIGHT * offset: value
            for index, case in enumerate(cases)
            if (value := case.speed_up(match))
        }
        if not values:
            continue
        lengths = [value - 1 for value in values.values()]
        axes.barh(list(values), lengths, HEIGHT, 1, color=color, label=name)
        for place, value in values.items():
            text = f" {value:.2f}×" if value < 1.1 else f" {value:.1f}×"
            axes.text(max(value, 1), place, text, va="center", fontsize=8)
    axes.set(title=title[0].upper() + title[1:], xscale="log", axisbelow=True)
    axes.set_xticks(TICKS, [f"{tick:g}×" for tick in TICKS])
    axes.set_yticks(range(len(cases)), [label(case.cell) for case in cases])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(axis="x", color="0.9")
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)

"""The README's chart: the speed-up in every benchmark case, losses included."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.comparisons import Comparison, label
from fastvrf.diagnostics.speed import JOBS

SERIES = [
    ("over plain PyTorch", "over_plain", "#9ecae1", -0.2),
    ("over the fastest baseline", "over_best", "#08519c", 0.2),
]


def draw(compared: Sequence[Comparison], hardware: str, path: Path) -> None:
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    ratios = [ratio for c in compared for ratio in (c.over_plain, c.over_best)]
    ticks = [2.0**power for power in range(-3, 9)]
    for axes, (job, title) in zip(figure.subplots(2, 2).flat, JOBS.items(), strict=True):
        cases = [c for c in compared if c.cell.job == job]
        for name, field, color, offset in SERIES:
            values = [getattr(c, field) for c in cases]
            places = [index + offset for index in range(len(cases))]
            axes.barh(places, [value - 1 for value in values], 0.4, 1, color=color, label=name)
            for place, value in zip(places, values, strict=True):
                text = f" {value:.2f}×" if value < 1.1 else f" {value:.1f}×"
                axes.text(max(value, 1), place, text, va="center", fontsize=8)
        axes.set(title=title[0].upper() + title[1:], xscale="log", axisbelow=True)
        axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
        axes.set_xlim(0.85 * min(1, *ratios), 1.7 * max(ratios))
        axes.set_yticks(range(len(cases)), [label(c.cell) for c in cases])
        axes.minorticks_off()
        axes.invert_yaxis()
        axes.grid(axis="x", color="0.9")
        axes.axvline(1, color="0.3", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.suptitle(f"How many times as fast fastvrf is ({hardware}, float32)")
    figure.savefig(path, dpi=150)

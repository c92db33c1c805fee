"""Learning curves, from the metrics that training wrote."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from fastvrf.errors import InputError
from fastvrf.evaluation.figures.canvas import AXIS_NAMES, one_legend, panels, plain

Records = list[dict[str, Any]]


def curves(runs: Sequence[tuple[str, Records]], by_time: bool) -> Figure:
    """The training loss, and beside it the validation score if any run has one."""
    names = {name for _, records in runs for r in records for name in r.get("validation", ())}
    metrics = sorted(names & AXIS_NAMES.keys())
    if len(metrics) > 1:
        raise InputError(f"the runs are scored by {' and '.join(metrics)}; draw each kind apart")
    figure, every = panels(1 + len(metrics))

    def places(records: Records) -> list[float]:
        return [record["seconds"] / 60 if by_time else record["step"] for record in records]

    for number, (label, records) in enumerate(runs):
        steps = [record for record in records if "losses" in record]
        losses = [sum(record["losses"].values()) for record in steps]
        every[0].plot(places(steps), losses, f"C{number}", linewidth=1, label=plain(label))
        if checks := [record for record in records if "validation" in record]:
            scores = [record["validation"] for record in checks]
            [metric] = metrics
            means, intervals = ([score[key] for score in scores] for key in (metric, "ci95"))
            every[1].errorbar(places(checks), means, intervals, fmt=f"C{number}o-", ms=4)
            every[1].set_ylabel(f"validation {AXIS_NAMES[metric]}")
    every[0].set_ylabel("training loss")
    lowest, highest = every[0].dataLim.intervaly
    if 0 < lowest < highest / 100:
        every[0].set_yscale("log")
    for axes in every:
        axes.set_xlabel("training time (minutes)" if by_time else "training steps")
    one_legend(figure)
    return figure

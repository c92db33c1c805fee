"""Learning curves, from the metrics that training wrote."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastvrf.errors import InputError
from fastvrf.evaluation.figures.canvas import (
    METRIC_LABELS,
    add_shared_legend,
    escape_label,
    new_figure,
)

MetricsLog = list[dict[str, Any]]  # the lines of a run's metrics.jsonl
LOG_SCALE_RATIO = 100  # losses that span more than this factor get a logarithmic axis


def plot_learning_curves(runs: Sequence[tuple[str, MetricsLog]], by_time: bool) -> Figure:
    """Draw the training loss, and beside it the validation score if any run has one.

    Args:
        runs: each run's label and metrics.
        by_time: put minutes on the x axis, and not steps.
    """
    metric = _validation_metric([log for _, log in runs])
    figure, panels = new_figure(2 if metric else 1)
    loss_axes = panels[0]
    for number, (label, log) in enumerate(runs):
        color = f"C{number}"
        _draw_losses(loss_axes, log, by_time, color, label)
        if metric:
            _draw_validation(panels[1], log, by_time, color, metric)
    loss_axes.set_ylabel("training loss")
    lowest, highest = loss_axes.dataLim.intervaly
    if 0 < lowest < highest / LOG_SCALE_RATIO:
        loss_axes.set_yscale("log")
    for axes in panels:
        axes.set_xlabel("training time (minutes)" if by_time else "training steps")
    add_shared_legend(figure)
    return figure


def _validation_metric(logs: list[MetricsLog]) -> str | None:
    """Return the one metric by which the runs were validated, or None if none of them was."""
    keys = {key for log in logs for line in log for key in line.get("validation", ())}
    metrics = sorted(keys & METRIC_LABELS.keys())
    if len(metrics) > 1:
        raise InputError(f"the runs are scored by {' and '.join(metrics)}; draw each kind apart")
    return metrics[0] if metrics else None


def _draw_losses(axes: Axes, log: MetricsLog, by_time: bool, color: str, label: str) -> None:
    """Draw the sum of one run's losses over its training."""
    lines = [line for line in log if "losses" in line]
    losses = [sum(line["losses"].values()) for line in lines]
    axes.plot(_x_values(lines, by_time), losses, color, linewidth=1, label=escape_label(label))


def _draw_validation(axes: Axes, log: MetricsLog, by_time: bool, color: str, metric: str) -> None:
    """Draw one run's validation scores, if it has any, with their 95% intervals."""
    lines = [line for line in log if "validation" in line]
    if not lines:
        return
    means = [line["validation"][metric] for line in lines]
    intervals = [line["validation"]["ci95"] for line in lines]
    axes.errorbar(_x_values(lines, by_time), means, intervals, fmt=f"{color}o-", ms=4)
    axes.set_ylabel(f"validation {METRIC_LABELS[metric]}")


def _x_values(lines: MetricsLog, by_time: bool) -> list[float]:
    """Return when each line of a log was written, in minutes or in steps."""
    return [line["seconds"] / 60 if by_time else line["step"] for line in lines]

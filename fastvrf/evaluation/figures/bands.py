"""Regression with its uncertainty, in and out of the range of training: DKT's Fig. 3."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from fastvrf.data.datasets.periodic import PeriodicTasks
from fastvrf.data.episodes import Episode, Tasks, TaskShape
from fastvrf.errors import InputError
from fastvrf.evaluation.figures.canvas import add_shared_legend, escape_label, new_figure
from fastvrf.evaluation.figures.labeled_run import LabeledRun
from fastvrf.evaluation.stored_run import RunEvaluator
from fastvrf.evaluation.uncertainty import BAND_DEVIATIONS
from fastvrf.methods.method import BayesianMethod

POINTS_PER_CURVE = 600


@torch.no_grad()
def plot_bands(rows: Sequence[Sequence[LabeledRun]], shot: int | None) -> Figure:
    """Draw each run's prediction of the first test function, with its 95% band.

    Args:
        rows: the runs of each row of panels. A row has one data set.
        shot: the number of support points; by default that of the first run's training.
    """
    runs = [run for row in rows for run in row]
    if not all(run.is_univariate_regression for run in runs):
        raise InputError("bands are drawn for regression on one variable, such as periodic")
    shape = runs[0].evaluator.shape(1, shot, POINTS_PER_CURVE)
    figure, panels = new_figure(len(rows[0]), len(rows), sharey=True)
    for axes, (label, evaluator) in zip(panels, runs, strict=True):
        error = _draw_panel(axes, evaluator, shape)
        title = f"{escape_label(label)}: MSE {error:.2g}"
        axes.set(xlabel="input x", ylabel="target y", title=title)
    add_shared_legend(figure)
    return figure


def _draw_panel(axes: Axes, evaluator: RunEvaluator, shape: TaskShape) -> float:
    """Draw the first task and one run's prediction of it, and return the mean squared error."""

    def first_task(tasks: Tasks) -> Episode:
        return tasks.sample(shape, evaluator.held_out.seed, range(1))

    x, y, query, targets = first_task(evaluator.tasks)
    order = query.flatten().argsort()
    query = query[:, order]
    positions = query.flatten()
    truth = first_task(_without_noise(evaluator.tasks)).query_y.flatten()[order]
    training_end = first_task(evaluator.split("train")).query_x.max()
    _draw_true_function(axes, positions, truth, training_end)

    mean = evaluator.model.predict(x, y, query).flatten()
    axes.plot(positions.numpy(), mean.numpy(), "C3", linewidth=1, label="prediction")
    if isinstance(evaluator.model, BayesianMethod):
        _, variance = evaluator.model.predict_with_variance(x, y, query)
        _draw_band(axes, positions, mean, variance.flatten())
    axes.plot(x.flatten().numpy(), y.flatten().numpy(), "k*", label="examples")
    return float((mean - targets.flatten()[order]).square().mean())


def _without_noise(tasks: Tasks) -> Tasks:
    """Return the same tasks with their true values for targets, where those are known."""
    return replace(tasks, noise=0.0) if isinstance(tasks, PeriodicTasks) else tasks


def _draw_true_function(axes: Axes, x: Tensor, y: Tensor, training_end: Tensor) -> None:
    """Draw the true curve: solid up to the end of the training range, and dotted beyond it."""
    inside = x <= training_end
    axes.plot(x[inside].numpy(), y[inside].numpy(), "C0", label="true function")
    label = None if inside.all() else "the same, beyond the training range"
    axes.plot(x[~inside].numpy(), y[~inside].numpy(), "C0:", label=label)


def _draw_band(axes: Axes, x: Tensor, mean: Tensor, variance: Tensor) -> None:
    """Shade the 95% band around a predicted mean."""
    half_width = BAND_DEVIATIONS * variance.sqrt()
    low = (mean - half_width).numpy()
    high = (mean + half_width).numpy()
    axes.fill_between(x.numpy(), low, high, color="C3", alpha=0.2, lw=0, label="95% band")

"""Regression with its uncertainty, in and out of the range of training: DKT's Fig. 3."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastvrf.data.datasets.periodic import PeriodicTasks
from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError
from fastvrf.evaluation.figures.canvas import one_legend, panels, plain
from fastvrf.evaluation.figures.sweeps import Labelled
from fastvrf.evaluation.stored_run import Trial
from fastvrf.evaluation.uncertainty import BAND
from fastvrf.methods.method import BayesianMethod

POINTS = 600


@torch.no_grad()
def bands(rows: Sequence[Labelled], shot: int | None) -> Figure:
    """A row for each data set's first test function, and a column for each run."""
    figure, every = panels(len(rows[0]), len(rows), sharey=True)
    for axes, (label, trial) in zip(every, (run for row in rows for run in row), strict=True):
        if trial.config.input_shape != (1,) or trial.config.has_classes:
            raise InputError("bands are drawn for regression on one variable, such as periodic")
        error = _panel(axes, trial, rows[0][0][1].shape(1, shot, POINTS))
        axes.set(xlabel="input x", ylabel="target y", title=f"{plain(label)}: MSE {error:.2g}")
    one_legend(figure)
    return figure


def _panel(axes: Axes, trial: Trial, shape: TaskShape) -> float:
    tasks, model, which = trial.tasks, trial.model, (shape, trial.protocol.seed, range(1))
    x, y, query, targets = tasks.sample(*which)
    clean = replace(tasks, noise=0.0) if isinstance(tasks, PeriodicTasks) else tasks
    order = query.flatten().argsort()
    query, truth = query[:, order], clean.sample(*which).query_y.flatten()[order]
    at, mean = query.flatten(), model.predict(x, y, query).flatten()
    seen = at <= trial.load("train").sample(*which).query_x.max()
    axes.plot(at[seen].numpy(), truth[seen].numpy(), "C0", label="true function")
    beyond = None if seen.all() else "the same, beyond the training range"
    axes.plot(at[~seen].numpy(), truth[~seen].numpy(), "C0:", label=beyond)
    axes.plot(at.numpy(), mean.numpy(), "C3", linewidth=1, label="prediction")
    if isinstance(model, BayesianMethod):
        half = BAND * model.predict_with_variance(x, y, query)[1].flatten().sqrt()
        low, high = (mean - half).numpy(), (mean + half).numpy()
        axes.fill_between(at.numpy(), low, high, color="C3", alpha=0.2, lw=0, label="95% band")
    axes.plot(x.flatten().numpy(), y.flatten().numpy(), "k*", label="examples")
    return float((mean - targets.flatten()[order]).square().mean())

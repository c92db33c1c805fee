"""Fits of a function of one variable from a few points: MetaVRF's Fig. 3."""

from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from fastvrf.data.episodes import Episode
from fastvrf.errors import InputError, named
from fastvrf.evaluation.figures.canvas import add_shared_legend, escape_label, new_figure
from fastvrf.evaluation.figures.labeled_run import LabeledRun

POINTS_PER_CURVE = 300


@torch.no_grad()
def plot_fits(runs: Sequence[LabeledRun], shots: Sequence[int], functions: int) -> Figure:
    """Draw the runs' fits of test functions: a row for each function, a column for each shot.

    Args:
        runs: regression runs on one variable.
        shots: the numbers of support points. If there are none, each run is drawn at its own.
        functions: how many test functions to draw.
    """
    if not all(run.is_univariate_regression for run in runs):
        raise InputError("fits are drawn for regression on one variable, such as sine")
    runs_at_shot = _runs_at_each_shot(runs, shots)
    labels = dict.fromkeys(run.label for run in runs)
    colors = {label: f"C{number}" for number, label in enumerate(labels)}
    first = runs[0].evaluator
    shape = first.shape(1, max(runs_at_shot), POINTS_PER_CURVE)
    episode = first.tasks.sample(shape, first.held_out.seed, range(functions))

    figure, panels = new_figure(len(runs_at_shot), functions)
    cells = [(row, shot) for row in range(functions) for shot in runs_at_shot]
    for axes, (row, shot) in zip(panels, cells, strict=True):
        x, y, query, truth = (part[row : row + 1] for part in episode)
        task = Episode(x[:, :shot], y[:, :shot], query, truth)
        _draw_panel(axes, task, runs_at_shot[shot], colors)
        axes.set(title=f"{shot}-shot", xlabel="input x", ylabel="target y")
    add_shared_legend(figure)
    return figure


def _runs_at_each_shot(
    runs: Sequence[LabeledRun], shots: Sequence[int]
) -> dict[int, list[LabeledRun]]:
    """Map each column's shot, in rising order, to the runs that the column shows."""
    columns: dict[int, list[LabeledRun]] = {}
    for run in runs:
        for shot in set(shots) or [run.evaluator.config.training.shot]:
            column = columns.setdefault(shot, [])
            if any(other.label == run.label for other in column):
                raise InputError(
                    f"two runs are {run.label} in one panel; give each a {named('label')}"
                )
            column.append(run)
    return {shot: columns[shot] for shot in sorted(columns)}


def _draw_panel(
    axes: Axes, task: Episode, runs: Sequence[LabeledRun], colors: dict[str, str]
) -> None:
    """Draw one task's true function, its support points and each run's fit."""
    x, y, query, truth = task
    order = query.flatten().argsort()
    query = query[:, order]
    truth = truth[:, order]
    axes.plot(_as_list(query), _as_list(truth), color="0.75", linewidth=4, label="true function")
    axes.plot(_as_list(x), _as_list(y), "k^", zorder=3, label="examples")
    for label, evaluator in runs:
        fitted = evaluator.model.predict(x, y, query)
        axes.plot(_as_list(query), _as_list(fitted), color=colors[label], label=escape_label(label))


def _as_list(tensor: Tensor) -> list[float]:
    """Flatten a tensor to a list of numbers."""
    return tensor.flatten().tolist()

"""Where a backbone that ends in two units puts the test points: DKT's Fig. 4."""

from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError, named
from fastvrf.evaluation.figures.canvas import escape_label, new_figure
from fastvrf.evaluation.figures.labeled_run import LabeledRun
from fastvrf.evaluation.stored_run import RunEvaluator

REGRESSION_TASKS = 100
MAX_CLASSES = 10
MAX_EXAMPLES_PER_CLASS = 100


@torch.no_grad()
def plot_latent_space(runs: Sequence[LabeledRun]) -> Figure:
    """Scatter the two features that each run's backbone gives, colored by class or by target."""
    figure, panels = new_figure(len(runs))
    for axes, (label, evaluator) in zip(panels, runs, strict=True):
        if evaluator.config.model.latent != 2:
            raise InputError(
                f"{label} does not end in two units; train it with {named('latent', 2)}"
            )
        if isinstance(evaluator.tasks, ClassTasks):
            _draw_classes(axes, evaluator, evaluator.tasks)
        else:
            dots = _scatter_queries(
                axes, evaluator, evaluator.shape(), REGRESSION_TASKS, cmap="viridis"
            )
            figure.colorbar(dots, label="target")
        axes.set(title=escape_label(label), xlabel="h₁", ylabel="h₂")
    return figure


def _draw_classes(axes: Axes, evaluator: RunEvaluator, tasks: ClassTasks) -> None:
    """Scatter the queries of one task, with a color for each class and a bar to name them."""
    way = min(MAX_CLASSES, len(tasks.names))
    queries = max(1, min(MAX_EXAMPLES_PER_CLASS, tasks.most_queries(1)))
    shape = evaluator.shape(way, 1, queries)
    colors = ListedColormap([f"C{number}" for number in range(way)])
    # The limits center each color on its class's number.
    dots = _scatter_queries(axes, evaluator, shape, 1, cmap=colors, vmin=-0.5, vmax=way - 0.5)
    axes.figure.colorbar(dots, label="class", ticks=range(way))


def _scatter_queries(
    axes: Axes, evaluator: RunEvaluator, shape: TaskShape, task_count: int, **style: Any
) -> PathCollection:
    """Scatter the features of the first tasks' queries, colored by their targets."""
    embedded = evaluator.tasks.embedded(evaluator.model.backbone)
    episode = embedded.sample(shape, evaluator.held_out.seed, range(task_count))
    first, second = episode.query_x.flatten(0, 1).T.numpy()
    return axes.scatter(first, second, s=8, c=episode.query_y.flatten().numpy(), **style)

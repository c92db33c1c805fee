"""Where a backbone that ends in two units puts the test points: DKT's Fig. 4."""

import torch
from matplotlib.figure import Figure

from fastvrf.data.classes import ClassTasks
from fastvrf.data.errors import InputError
from fastvrf.training.figures.canvas import panels, plain
from fastvrf.training.figures.sweeps import Labelled

TASKS, CLASSES, EXAMPLES = 100, 10, 100


@torch.no_grad()
def latent(trials: Labelled) -> Figure:
    """A panel for each run: 100 regression tasks by target, or one task of ten classes."""
    figure, every = panels(len(trials))
    for axes, (label, trial) in zip(every, trials, strict=True):
        if trial.config.latent != 2:
            raise InputError(f"{label} does not end in two units; train it with --latent 2")
        tasks, seed = trial.tasks, trial.protocol.seed
        if isinstance(tasks, ClassTasks):
            queries = max(1, min(EXAMPLES, tasks.most_queries(1)))
            shape = trial.shape(min(CLASSES, len(tasks.names)), 1, queries)
            episodes, colours, name = range(1), "tab10", "class"
        else:
            shape, episodes, colours, name = trial.shape(), range(TASKS), "viridis", "target"
        *_, points, targets = tasks.embedded(trial.model.backbone).sample(shape, seed, episodes)
        first, second = points.flatten(0, 1).T.numpy()
        dots = axes.scatter(first, second, s=8, c=targets.flatten().numpy(), cmap=colours)
        axes.set(title=plain(label), xlabel="h₁", ylabel="h₂")
        figure.colorbar(dots, label=name)
    return figure

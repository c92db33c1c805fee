"""Fits of a function of one variable from a few points: MetaVRF's Fig. 3."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure

from fastvrf.errors import InputError, named
from fastvrf.evaluation.figures.canvas import one_legend, panels, plain
from fastvrf.evaluation.figures.sweeps import Labelled

POINTS = 300


@torch.no_grad()
def fits(trials: Labelled, shots: Sequence[int], functions: int) -> Figure:
    """A row for each function, and a column for each shot: of ``shots``, or else of the runs."""
    first = trials[0][1]
    if any(trial.config.input_shape != (1,) or trial.config.has_classes for _, trial in trials):
        raise InputError("fits are drawn for regression on one variable, such as sine")
    lines = [(label, None if shots else trial.config.shot) for label, trial in trials]
    if repeated := [line for line in lines if lines.count(line) > 1]:
        raise InputError(
            f"two runs are {repeated[0][0]} in one panel; give each a {named('label')}"
        )
    columns = sorted(set(shots or (trial.config.shot for _, trial in trials)))
    colours = {label: f"C{n}" for n, label in enumerate(dict(trials))}
    shape = first.shape(1, columns[-1], POINTS)
    episode = first.tasks.sample(shape, first.protocol.seed, range(functions))
    figure, every = panels(len(columns), functions)
    for number, axes in enumerate(every):
        row, shot = number // len(columns), columns[number % len(columns)]
        x, y, query, truth = (part[row : row + 1] for part in episode)
        x, y, order = x[:, :shot], y[:, :shot], query.flatten().argsort()
        query, truth = query[:, order], truth[:, order]
        axes.plot(*_flat(query, truth), color="0.75", linewidth=4, label="true function")
        axes.plot(*_flat(x, y), "k^", zorder=3, label="examples")
        for label, trial in trials:
            if shots or trial.config.shot == shot:
                fitted = trial.model.predict(x, y, query)
                axes.plot(*_flat(query, fitted), color=colours[label], label=plain(label))
        axes.set(title=f"{shot}-shot", xlabel="input x", ylabel="target y")
    one_legend(figure)
    return figure


def _flat(*tensors: torch.Tensor) -> list[list[float]]:
    return [tensor.flatten().tolist() for tensor in tensors]

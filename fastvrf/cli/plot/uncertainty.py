"""The commands that draw the figures of the Deep Kernel Transfer paper."""

from dataclasses import replace

from fastvrf.cli.common import options
from fastvrf.cli.plot.shared import (
    FigurePath,
    RunFolders,
    RunLabels,
    open_labeled_runs,
    write_figure,
)
from fastvrf.evaluation.stored_run import HeldOutSplit

PERIODIC_DATASETS = ("periodic", "periodic-out-of-range")


def bands(
    runs: RunFolders,
    out: FigurePath,
    labels: RunLabels = None,
    shot: options.Shot = None,
    seed: options.Seed = 0,
) -> None:
    """Draw regression with its 95% band; for periodic, both in and out of range."""
    from fastvrf.evaluation.figures.bands import plot_bands

    held_out = HeldOutSplit(seed=seed, device=options.choose_device("cpu"))
    rows = [open_labeled_runs(runs, labels, held_out, by_method=True)]
    if rows[0][0].evaluator.dataset in PERIODIC_DATASETS:
        protocols = [replace(held_out, dataset=name) for name in PERIODIC_DATASETS]
        rows = [open_labeled_runs(runs, labels, each, by_method=True) for each in protocols]
    write_figure(plot_bands(rows, shot), out)


def latent(
    runs: RunFolders,
    out: FigurePath,
    labels: RunLabels = None,
    data: options.Data = None,
    split: options.Split = "test",
    seed: options.Seed = 0,
) -> None:
    """Draw the two features of runs that were trained with --latent 2."""
    from fastvrf.evaluation.figures.latent import plot_latent_space

    held_out = HeldOutSplit(data=data, split=split, seed=seed, device=options.choose_device("cpu"))
    labeled = open_labeled_runs(runs, labels, held_out, by_method=True)
    write_figure(plot_latent_space(labeled), out)


def reliability(
    runs: RunFolders,
    out: FigurePath,
    labels: RunLabels = None,
    way: options.Way = None,
    shot: options.Shot = None,
    data: options.Data = None,
    split: options.Split = "test",
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Draw accuracy against confidence, before and after a temperature is fitted."""
    from fastvrf.evaluation.figures.reliability import plot_reliability

    where = options.choose_device(device)
    held_out = HeldOutSplit(data=data, split=split, episodes=episodes, seed=seed, device=where)
    labeled = open_labeled_runs(runs, labels, held_out, by_method=True)
    write_figure(plot_reliability(labeled, way, shot), out)

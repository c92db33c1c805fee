"""The recipes' former place, which ``diagnostics/sines.py`` still imports."""

from types import SimpleNamespace

from fastvrf.data.datasets import DATASETS
from fastvrf.methods import recipes


def recipe(dataset: str) -> SimpleNamespace:
    values = recipes.recipe(dataset, "metavrf")
    shape = DATASETS[dataset].input_shape
    return SimpleNamespace(**values, tasks=values["batch_size"], seed=0, input_shape=shape)

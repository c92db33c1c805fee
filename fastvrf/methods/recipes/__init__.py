"""The recipes: what each method is built and trained with on each data set.

A data set has one TOML file, whose values were chosen on its validation split. The file has a
table for each preset, and within a preset a table for each method that differs. ``based_on`` names
a file that it adds to, and every file adds to ``common.toml``. A preset adds to ``default``.

What no table names has the default of its field: in ``ModelSpec``, in ``TrainingConfig``, or in the
method's ``Options``.
"""

import functools
import tomllib
from importlib.resources import files

from fastvrf.data.datasets import DATASETS, Origin
from fastvrf.errors import named
from fastvrf.methods.checks import require_choice
from fastvrf.methods.options import Values


def recipe(name: str, method: str | None, preset: str = "default") -> Values:
    """Return the values of one recipe, for the model and the training alike.

    Args:
        name: of the recipe's file, from ``recipe_name``.
        method: the method's name, or None for the values that all methods share.
        preset: the table to read.
    """
    chain = [_read("common"), *_with_its_bases(name)]
    presets = dict.fromkeys(key for file in chain for key in file if key != "based_on")
    require_choice(named("preset"), preset, presets)
    values: Values = {}
    for key in dict.fromkeys(["default", preset]):
        for_all = [file.get(key, {}) for file in chain]
        for_method = [table.get(method, {}) for table in for_all]
        for table in for_all + for_method:
            values |= {name: x for name, x in table.items() if not isinstance(x, dict)}
    return values


def recipe_name(origin: Origin | None, has_classes: bool, input_shape: tuple[int, ...]) -> str:
    """Return which recipe suits tasks of this origin. Tasks that were made in Python have none."""
    if origin is None:
        return "own-classes" if has_classes else "own-groups"
    if origin.dataset in DATASETS:
        return origin.dataset
    if not has_classes:
        return "groups"
    return "folder" if len(input_shape) == 3 else "embeddings"


def _with_its_bases(name: str) -> list[Values]:
    """Return the named file, after those that it is based on."""
    file = _read(name)
    bases = _with_its_bases(file["based_on"]) if "based_on" in file else []
    return [*bases, file]


@functools.cache
def _read(name: str) -> Values:
    folder = files(__name__) / "benchmarks" if name in DATASETS else files(__name__)
    return tomllib.loads(folder.joinpath(f"{name}.toml").read_text("utf-8"))

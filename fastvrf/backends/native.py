"""Load the compiled modules, or say why one is missing and how to get it."""

import functools
import importlib
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Literal

from fastvrf.engine.selection import Fault

RECORD = Path(__file__).parents[1] / "_build.json"  # written by setup.py: name -> reason or null
Name = Literal["cpu", "cuda"]
MODULES: tuple[Name, ...] = ("cpu", "cuda")


class LoadFault(Fault):
    """The reason for a module that is there, but will not load or is of another version."""


@functools.cache
def load(name: Name) -> ModuleType | str:
    """The module ``fastvrf._cpu`` or ``fastvrf._cuda``, or one line on why there is none."""
    module = f"fastvrf._{name}"
    switch = f"FASTVRF_BUILD_{name.upper()}"
    if sys.platform == "win32":
        return f"{module} has no build for Windows"
    try:
        return _unless_stale(name, importlib.import_module(module))
    except ModuleNotFoundError:
        reason = _recorded_reason(name)
    except ImportError as error:
        return LoadFault(f"{module} cannot be loaded: {error}; {rebuild(name)}")
    if reason == f"{switch} was off":
        return f"{module} was not built: {reason}"
    if reason:
        return Fault(f"{module} was not built: {reason}; put that right, and {rebuild(name)}")
    cure = "run `pip install .`, or `python setup.py build_ext --inplace` in a checkout"
    return Fault(f"{module} was not built: {cure}")


def _unless_stale(name: Name, module: ModuleType) -> ModuleType | str:
    """The module, or a fault if it was built for a version with other function signatures."""
    version = sys.modules["fastvrf"].__version__
    if getattr(module, "__version__", None) == version:
        return module
    problem = f"is stale: it was built for another version of fastvrf than {version}"
    return LoadFault(f"fastvrf._{name} {problem}; {rebuild(name)}")


def rebuild(name: Name) -> str:
    """The advice on how to build this module again."""
    return f"reinstall fastvrf with `FASTVRF_BUILD_{name.upper()}=on pip install .`"


def _recorded_reason(name: str) -> str | None:
    """Why the build left this module out, if it says."""
    try:
        return json.loads(RECORD.read_text()).get(name)
    except (OSError, ValueError):
        return None

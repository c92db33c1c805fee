"""The compiled modules, the reason why one is missing, and the warning where that can be cured."""

import functools
import importlib
import json
import sys
import warnings
from pathlib import Path
from types import ModuleType
from typing import Literal

RECORD = Path(__file__).parents[1] / "_build.json"  # written by setup.py: name -> reason or null
Name = Literal["cpu", "cuda"]
MODULES: tuple[Name, ...] = ("cpu", "cuda")
UNSTAMPED = "0.2.0"  # the last release whose modules do not name their version
_WARNED: dict[str, object] = {}


class Fault(str):
    """Why native code that should have run cannot, and the cure. Any other reason is a str."""


class LoadFault(Fault):
    """A module is there, and will not load or is of another version."""


@functools.cache
def load(name: Name) -> ModuleType | str:
    """The module ``fastvrf._cpu`` or ``fastvrf._cuda``, or one line on why there is none."""
    module, switch = f"fastvrf._{name}", f"FASTVRF_BUILD_{name.upper()}"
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
    """Another version's functions take other arguments, or mean something else by them."""
    version = sys.modules["fastvrf"].__version__
    if getattr(module, "__version__", UNSTAMPED) == version:
        return module
    problem = f"is stale: it was built for another version of fastvrf than {version}"
    return LoadFault(f"fastvrf._{name} {problem}; {rebuild(name)}")


def rebuild(name: Name) -> str:
    return f"reinstall fastvrf with `FASTVRF_BUILD_{name.upper()}=on pip install .`"


def warn_of(reason: str, consequence: str) -> None:
    """Warn once in a process of each reason that is a ``Fault``."""
    if isinstance(reason, Fault):
        first = object()
        if _WARNED.setdefault(reason, first) is first:  # one step, so that one thread wins
            warnings.warn(f"{consequence}, because {reason}", RuntimeWarning, stacklevel=2)


def _recorded_reason(name: str) -> str | None:
    try:
        return json.loads(RECORD.read_text()).get(name)
    except (OSError, ValueError):
        return None

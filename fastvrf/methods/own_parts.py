"""Users' own methods, backbones and covariances, named as ``module:Name``.

A run folder stores such names, but may come from anyone. So a module is imported only while the
user has named it too.
"""

import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from torch import nn

from fastvrf.covariances import Covariance
from fastvrf.errors import SPEAKS_IN_FLAGS, InputError, named

OWN_PARTS = ("method", "backbone", "covariance")  # the options that may be module:Name
_NAMED: ContextVar[frozenset[str]] = ContextVar("named_modules", default=frozenset())


def is_own(name: str | None) -> bool:
    """Return whether a name has the form ``module:Name``."""
    return re.fullmatch(r"[\w.]+:[\w.<>]+", name or "") is not None


@contextmanager
def allowing(names: Iterable[str]) -> Iterator[None]:
    """Let ``find`` import each ``module:Name`` in the block, or all that a ``module`` defines."""
    token = _NAMED.set(_NAMED.get() | set(names))
    try:
        yield
    finally:
        _NAMED.reset(token)


def name_of(part: Any) -> str:
    """Return the ``module:Name`` of a class or function, or of an object's class."""
    part = part.func if isinstance(part, partial) else part
    kind = part if hasattr(part, "__qualname__") else type(part)
    return f"{kind.__module__}:{kind.__qualname__}"


def by_name(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options as JSON can hold them: a function or a module becomes its name."""
    return {key: name_of(value) if callable(value) else value for key, value in options.items()}


def find(option: str, name: str) -> Any:
    """Import the ``module:Name`` that an option has, if the user has allowed that."""
    module, _, path = name.partition(":")
    if name in _NAMED.get():
        return _imported(option, name)
    if module in _NAMED.get() and "." not in path:  # or it could reach whatever is imported there
        part = _imported(option, name)
        package = name_of(part).partition(":")[0].partition(".")[0]
        if isinstance(part, nn.Module | Covariance) or package == module.partition(".")[0]:
            return part
    wanted = name if module in _NAMED.get() else module
    cure = f"--module {wanted}" if SPEAKS_IN_FLAGS.get() else f"modules=[{wanted!r}]"
    raise InputError(
        f"the run's {option} is {name}, and a run never makes code load; if you trust that "
        f"module, add {cure}"
    )


def _imported(option: str, name: str) -> Any:
    """Import a ``module:Name``, looking in the working directory first."""
    here = os.getcwd()
    sys.path.insert(0, here)  # as `python -m` does, and a console script does not
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"{named(option)} {name} cannot be imported: {error}") from error
    finally:
        sys.path.remove(here)

"""fastvrf's own exceptions, and how a message names the thing for a user to change."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

SPEAKS_IN_FLAGS: ContextVar[bool] = ContextVar("speaks_in_flags", default=False)


class InputError(ValueError):
    """An argument or a file cannot be used. The command line reports it in one line."""


class KernelError(RuntimeError):
    """A GPU kernel gives wrong answers on this card, or cannot be compiled or launched."""


def named(argument: str, value: Any = None) -> str:
    """An argument as its user writes it: ``image_size=32``, or in a command ``--image-size 32``."""
    if not SPEAKS_IN_FLAGS.get():
        return argument if value is None else f"{argument}={value!r}"
    prefix = "--no-" if value is False else "--"
    flag = prefix + argument.replace("_", "-")
    return flag if value is None or isinstance(value, bool) else f"{flag} {value}"


def install_advice(extra: str) -> str:
    """The end of a message that says how to install an extra. fastvrf is on no package index."""
    return f'install fastvrf\'s extra `{extra}`: pip install ".[{extra}]" in a clone'


@contextmanager
def reading_as(kind: str, path: Path, *failures: type[Exception]) -> Iterator[None]:
    """Turn a library's ``failures`` into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except failures as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path} as {kind}: {reason}") from error

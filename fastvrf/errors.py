"""The error for whatever a user can mend, and how it names the thing to change."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

SPEAKS_IN_FLAGS: ContextVar[bool] = ContextVar("speaks_in_flags", default=False)


class InputError(ValueError):
    """An argument or a file cannot be used. The command line reports it in one line."""


def named(argument: str, value: Any = None) -> str:
    """An argument as its user writes it: ``image_size=32``, or in a command ``--image-size 32``."""
    if not SPEAKS_IN_FLAGS.get():
        argument = "batch_size" if argument == "tasks" else argument  # `tasks` is the data there
        return argument if value is None else f"{argument}={value!r}"
    flag = f"--{'no-' if value is False else ''}{argument.replace('_', '-')}"
    return flag if value is None or isinstance(value, bool) else f"{flag} {value}"


@contextmanager
def reading_as(kind: str, path: Path, *failures: type[Exception]) -> Iterator[None]:
    """Turns a library's ``failures`` into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except failures as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path} as {kind}: {reason}") from error

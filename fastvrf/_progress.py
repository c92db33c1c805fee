"""Progress and notes, on standard error: in a terminal, in a notebook or in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

SECONDS_PER_DRAW = 0.25
SECONDS_PER_LINE = 300.0


def note(message: str) -> None:
    """Print a line on standard error."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Show progress, through the ``report(done, details)`` that this yields.

    ``done`` runs from 0 to 1, and ``details`` is called only for text that is shown. A terminal
    gets a bar, a notebook one line that is rewritten, and a log a line at each tenth.
    """
    console = Console(stderr=True)
    notebook = console.is_jupyter  # where rich's bar would need ipywidgets
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}"
    bar = Progress(label, *columns, console=console, refresh_per_second=4)
    live = console.is_interactive and not notebook
    pause = SECONDS_PER_DRAW if live or notebook else SECONDS_PER_LINE
    task = bar.add_task("", total=1)
    tenths = 0  # of the work, when it was last shown
    shown_at = time.monotonic()
    width = 0  # of the notebook's line

    def report(done: float, details: Callable[[], str] = str) -> None:
        nonlocal tenths, shown_at, width
        if int(10 * done) <= tenths and time.monotonic() < shown_at + pause:
            return
        tenths = int(10 * done)
        shown_at = time.monotonic()
        if live:
            return bar.update(task, completed=done, description=details())
        line = f"{label} {done:4.0%}  {details()}".rstrip()
        if not notebook:
            return note(line)
        print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        width = len(line)

    if live:
        with bar:
            yield report
    else:
        yield report
        if width:
            note("")

"""Count the processes that die while checking kernels, so that a crash does not recur forever.

A trial leaves a mark on disk and erases it when it ends in any way that Python sees. Its process
holds a lock meanwhile, so a mark whose lock is free was left by a process that died.
"""

import contextlib
import hashlib
import time
from collections.abc import Collection, Iterator
from pathlib import Path

MOST_DEATHS = 2  # one may be chance: a job that was preempted, or killed for its memory
RETRY_SECONDS = 24 * 3600  # two may be chance as well, so the kernels get another trial then
LOCK_SECONDS = 1.0  # enough for another process to read the marks


class RepeatedCrashError(Exception):
    """The latest trials of these kernels all ended their processes. Holds the file of marks."""


@contextlib.contextmanager
def counting_crashes(folder: Path, suspects: Collection[str]) -> Iterator[None]:
    """Run a trial of the kernels with these traits, unless such trials keep crashing."""
    from filelock import FileLock  # slow to import, and seldom needed

    name = hashlib.sha256(repr(sorted(suspects)).encode()).hexdigest()[:16]
    marks = folder / f"{name}.crashes"
    with contextlib.ExitStack() as stack:
        # The trial goes uncounted if the folder is unfit, or a live process is counting its own.
        with contextlib.suppress(OSError, NotImplementedError):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(marks.with_suffix(".lock"), timeout=LOCK_SECONDS))
            _add_mark(marks)
            stack.callback(marks.unlink, missing_ok=True)
        yield


def _add_mark(marks: Path) -> None:
    """Append a byte for this trial, or raise if too many recent trials have left theirs."""
    with marks.open("ab") as file:
        if file.tell() >= MOST_DEATHS and time.time() - marks.stat().st_mtime < RETRY_SECONDS:
            raise RepeatedCrashError(marks)
        file.write(b"x")

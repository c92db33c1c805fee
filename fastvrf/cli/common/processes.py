"""What a command sets for its whole process, as a library never may: torchrun, signals, malloc."""

import ctypes
import os
import platform
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
)

from fastvrf import _distributed as distributed
from fastvrf.errors import InputError

TORCHRUN_COMMANDS = ("train", "eval")
TERMINATING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the system, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)  # the most that it accepts
        mallopt(M_TRIM_THRESHOLD, 2**30)


@contextmanager
def joined_under_torchrun(command: str) -> Iterator[None]:
    """Join the other processes of torchrun, if there are any. Only the first one prints."""
    with ExitStack() as stack:
        if distributed.launched():
            if command not in TORCHRUN_COMMANDS:
                raise InputError(f"only {' and '.join(TORCHRUN_COMMANDS)} run under torchrun")
            stack.enter_context(distributed.joined())
        if distributed.rank():
            nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        yield


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C, SIGTERM and SIGHUP in a list, and go on. A second Ctrl-C interrupts."""
    received: list[int] = []

    def receive(number: int, frame: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) == 2:
            raise KeyboardInterrupt

    with _handling((signal.SIGINT, *TERMINATING_SIGNALS), receive):
        yield received


def orderly_endings() -> AbstractContextManager[None]:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does, which removes temporary files."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    return _handling(TERMINATING_SIGNALS, leave)


def discard_errors() -> None:
    """Send standard error to nowhere. Once it has closed, every write to it would fail."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stderr.fileno())


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install a handler for those of the signals that are not ignored, on the main thread only."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    previous = signal.signal(number, handler)
                    stack.callback(signal.signal, number, previous)
        yield

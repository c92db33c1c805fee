"""A process that runs functions for the tuner, and is replaced if one crashes or hangs it."""

import multiprocessing
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import torch


class WorkerError(Exception):
    """The function raised, hung or ended its process. The message continues a sentence."""


class Worker:
    """Runs one call at a time. Its process starts at the first call, or the first after a fault."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None

    def send(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> None:
        """Start a call that may take this long, and return at once."""
        if self._process is None or not self._process.is_alive():
            self._start()
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._pipe.send((function, arguments))

    def receive(self) -> Any:
        """Wait for the result of the call.

        Raises:
            WorkerError: there is none. The process is then ended, as its CUDA context may be dead.
        """
        assert self._process is not None
        try:
            if self._pipe.poll(max(self._deadline - time.monotonic(), 0)):
                result, fault = self._pipe.recv()
            else:
                result, fault = None, f"did not finish in {self._seconds:g} seconds"
        except (EOFError, ConnectionError):
            self._process.join(1)
            result, fault = None, f"ended its process, with exit code {self._process.exitcode}"
        if fault:
            self.stop()
            raise WorkerError(fault)
        return result

    def stop(self) -> None:
        """End the process, and with it any kernel that it is running."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _start(self) -> None:
        """Start a new process, in place of any that is there."""
        self.stop()
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()  # so that the end of the process closes the pipe
        self._process = process


def failure(error: Exception) -> str:
    """One line on an error. A compiler's message ends with its cause, and CUDA's begins with it."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return f"cannot run: {lines[0] if 'CUDA error' in lines[0] else lines[-1]}"


def _serve(pipe: Connection) -> None:
    """The worker's loop: run each function that arrives, and send its result or its failure."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent stops its workers
    torch.set_num_threads(1)  # there may be a worker for each core
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((function(*arguments), None))
        except Exception as error:
            pipe.send((None, failure(error)))

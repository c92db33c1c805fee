"""Runs jobs side by side until one deadline, whatever their commands do."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tests.gpu.journal import DETAIL, FAILED, NOT_RUN, PASSED, UNFINISHED, Journal, Result

ROOT = Path(__file__).parents[2]
TICK = 0.1  # seconds between looks at the jobs
LOGGED = 50_000  # bytes of each job's output

# Runs its arguments, and kills their process group once the check's end of stdin closes. So no
# worker holds on to the GPU even if the check itself is killed.
TETHER = 'ulimit -c 0; exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-'


class Job(NamedTuple):
    stage: str
    name: str
    command: list[str]
    seconds: float = math.inf  # after which it counts as hung
    cores: float = 1
    needs: tuple[str, ...] = ()  # earlier jobs that must have passed, each as "stage/name"
    environment: Mapping[str, str] = {}

    def __str__(self) -> str:
        return f"{self.stage}/{self.name}"


class RunningJob:
    """A job's processes. Their output goes to the journal's log as it comes."""

    def __init__(self, job: Job, journal: Journal) -> None:
        self.job = job
        self.journal = journal
        self.start = time.monotonic()
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.logged = 0
        journal.record(Result(job.stage, job.name, UNFINISHED))
        journal.log(str(job), f"$ {shlex.join(job.command)}")
        python = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", TETHER, "sh", *job.command],
            cwd=ROOT,
            env={**os.environ, **python, **job.environment},
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=self.output,
            process_group=0,
        )

    def poll(self) -> str | None:
        """The job's outcome, once it has ended or outlasted its limit."""
        status = self.process.poll()
        if status is None and time.monotonic() - self.start < self.job.seconds:
            self._log_output(whole_lines=True)
            return None
        if status is None:
            self.abort()
            self.wait(2)
            return self.end(FAILED, f"timed out after {self.job.seconds:g} s")
        if status < 0:
            return self.end(FAILED, f"killed by signal {-status} ({signal.strsignal(-status)})")
        return self.end(FAILED if status else PASSED)

    def abort(self) -> None:
        """Make Python print where each thread is, even inside a CUDA call, and end."""
        self._signal(signal.SIGABRT)

    def wait(self, seconds: float) -> None:
        """A process that is stuck in the driver may outlast any signal."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def end(self, outcome: str, note: str = "") -> str:
        """Kill what is left of the job, and record the outcome, by default with its last line."""
        self._signal(signal.SIGKILL)
        self.wait(TICK)
        self._log_output(whole_lines=False)
        size = os.fstat(self.output.fileno()).st_size
        tail = self._read(max(size - DETAIL, 0), DETAIL).decode(errors="replace").strip()
        note = note or tail.rpartition("\n")[2].strip("= ")
        seconds = time.monotonic() - self.start
        detail = "" if outcome == PASSED else tail
        self.journal.record(Result(self.job.stage, self.job.name, outcome, seconds, note, detail))
        self.process.stdin.close()
        self.output.close()
        return outcome

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # the group has ended
            os.killpg(self.process.pid, number)

    def _log_output(self, whole_lines: bool) -> None:
        new = self._read(self.logged, LOGGED - self.logged)
        if whole_lines:
            new = new[: new.rfind(b"\n") + 1]
        if new:
            self.logged += len(new)
            self.journal.log(str(self.job), new.decode(errors="replace"))

    def _read(self, start: int, length: int) -> bytes:
        return os.pread(self.output.fileno(), length, start)


class Runner:
    """Starts jobs in their order, as cores come free. One that wants more than all runs alone."""

    def __init__(self, jobs: list[Job], journal: Journal, cores: int) -> None:
        self.waiting = list(jobs)
        self.running: list[RunningJob] = []
        self.outcomes: dict[str, str] = {}
        self.journal = journal
        self.cores = cores
        self.stopped_by = ""

    def run(self, seconds: float) -> int:
        """Run until the last job, the deadline or a signal, and return the exit status."""
        deadline = time.monotonic() + seconds
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._stop)
        for job in self.waiting:
            self.journal.record(Result(job.stage, job.name, NOT_RUN))
        while (self.waiting or self.running) and not self.stopped_by:
            if time.monotonic() >= deadline:
                self.stopped_by = f"the deadline of {seconds:g} s"
                break
            self._start_jobs()
            self.journal.update()
            time.sleep(TICK)
            self._collect_jobs()
        self._abandon_jobs()
        status = PASSED if set(self.outcomes.values()) <= {PASSED} else FAILED
        self.journal.close(f"stopped by {self.stopped_by}" if self.stopped_by else status)
        return int(status != PASSED or bool(self.stopped_by))

    def _stop(self, number: int, frame: object) -> None:
        self.stopped_by = signal.Signals(number).name

    def _start_jobs(self) -> None:
        for job in list(self.waiting):
            needed = {self.outcomes.get(name) for name in job.needs}
            if needed & {FAILED, NOT_RUN}:
                self.outcomes[str(job)] = NOT_RUN
            elif None in needed:
                continue
            elif self._has_room_for(job):
                self.running.append(RunningJob(job, self.journal))
            else:
                return
            self.waiting.remove(job)

    def _has_room_for(self, job: Job) -> bool:
        busy = sum(running.job.cores for running in self.running)
        return not self.running or busy + job.cores <= self.cores

    def _collect_jobs(self) -> None:
        for running in list(self.running):
            if outcome := running.poll():
                self.outcomes[str(running.job)] = outcome
                self.running.remove(running)

    def _abandon_jobs(self) -> None:
        """End those that still run. The log gets the place where each was."""
        for running in self.running:
            running.abort()
        grace = time.monotonic() + 1
        for running in self.running:
            running.wait(max(grace - time.monotonic(), 0))
            running.end(UNFINISHED, f"stopped by {self.stopped_by}")

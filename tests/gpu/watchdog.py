"""A pytest plugin that records each test at once, and ends a worker that hangs or loses its GPU.

It needs xdist, which fails the test of a worker that has ended, and starts another for the rest.
"""

import faulthandler
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import torch

from tests.gpu.journal import FAILED, NOT_RUN, UNFINISHED, Result, append_result


def watched_pytest(stage: str, results: Path, scratch: Path, seconds: float) -> list[str]:
    """The arguments of ``python`` that run pytest with this plugin. Add ``-n`` and the tests."""
    return [
        *("-m", "pytest", "-q", "--tb=short", "--no-summary", "-p", __name__),
        *("-p", "no:faulthandler"),  # it would cancel the time limit when a test fails
        *("--dist=worksteal", "--max-worker-restart=1000"),
        *(f"--stage={stage}", f"--results={results}", f"--test-seconds={seconds}"),
        f"--last-words={scratch}",
    ]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--stage", help="the name under which the tests are recorded")
    parser.addoption("--results", type=Path, help="the file to which they are added")
    parser.addoption("--test-seconds", type=float, help="the limit for each test")
    parser.addoption("--last-words", type=Path, help="a folder where workers say why they ended")


def pytest_configure(config: pytest.Config) -> None:
    is_worker = hasattr(config, "workerinput")
    config.pluginmanager.register(Watchdog(config) if is_worker else Recorder(config))


def _last_words(config: pytest.Config, worker: dict[str, Any]) -> Path:
    return config.option.last_words / f"{worker['testrunuid']}-{worker['workerid']}.txt"


class Watchdog:
    """The part that runs in a worker."""

    def __init__(self, config: pytest.Config) -> None:
        self.seconds = config.option.test_seconds
        self.last_words = _last_words(config, config.workerinput).open("w")
        faulthandler.enable(self.last_words)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        # This timer is a thread in C. It needs neither the GIL nor a call that returns.
        faulthandler.dump_traceback_later(self.seconds, exit=True, file=self.last_words)
        try:
            result = yield
            self._exit_if_the_context_is_dead()
            return result
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _exit_if_the_context_is_dead(self) -> None:
        """After an illegal access, every CUDA call of the process fails."""
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError as error:
            print(f"The CUDA context died: {error}", file=self.last_words, flush=True)
            os._exit(1)


class Recorder:
    """The part that runs in xdist's controller."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.listed = False
        self.failed: set[str] = set()

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self.listed:
            for name in ids:
                self._record(name, NOT_RUN)
        self.listed = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._record_failure(report)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._record(nodeid, UNFINISHED)

    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        words = _last_words(self.config, report.node.workerinput).read_text()
        report.longrepr = words[:3000] or report.longrepr  # the innermost calls come first

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._record_failure(report, report.duration)
        elif report.skipped or report.when == "call":
            self._record(report.nodeid, report.outcome, report.duration)

    def _record_failure(
        self, report: pytest.TestReport | pytest.CollectReport, seconds: float = 0.0
    ) -> None:
        """Only a test's first failure is kept, since that caused the others."""
        crash = getattr(report.longrepr, "reprcrash", None)
        detail = str(report.longrepr)
        note = (crash.message if crash else detail).partition("\n")[0]
        self._record(report.nodeid, FAILED, seconds, note, detail)
        self.failed.add(report.nodeid)

    def _record(self, name: str, outcome: str, *rest: Any) -> None:
        if name not in self.failed:
            option = self.config.option
            append_result(option.results, Result(option.stage, name, outcome, *rest))

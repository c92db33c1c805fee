"""Keeps a run's results, and rewrites their file as it goes so that being cut short loses none."""

import datetime
import statistics
from collections import defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from bench.harness import machine, result_files, setting
from bench.harness.result_files import NOT_SELECTED, Results

Key = tuple[str, str]


def key_of(item: pytest.Item) -> Key:
    """Return the names of a test's case and contender."""
    return item.callspec.params["case"].name, item.callspec.params["contender"]


def ends_case(item: pytest.Item, following: pytest.Item | None) -> bool:
    """Say whether this test is the last of its case."""
    return following is None or key_of(following)[0] != key_of(item)[0]


class Store:
    """A pytest plugin: one row for each case and contender, with the median over all its turns."""

    def __init__(self, path: Path, described: Results, measures_peak: bool) -> None:
        self.path = path
        self.measures_peak = measures_peak
        self.device = described["device"]
        self.rows: dict[Key, dict[str, Any]] = defaultdict(dict)
        self.times: dict[Key, list[float]] = defaultdict(list)
        self.device_times: dict[Key, list[tuple[float, bool]]] = defaultdict(list)
        self.left_out: dict[Key, str] = {}
        self.outcomes: dict[str, str] = {}
        self.started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self.results = described | {"peak_rate": 0.0, "passed": False}
        self._measure_peak()

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.left_out |= dict.fromkeys(map(key_of, items), NOT_SELECTED)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selected = dict.fromkeys(map(key_of, session.items))
        self.outcomes = {case: "unfinished" for case, _ in selected}
        self.left_out = {
            key: reason
            for key, reason in self.left_out.items()
            if key[0] in self.outcomes and key not in selected
        }

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Function, call: pytest.CallInfo
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        key = key_of(item)
        if report.failed:
            first_line = call.excinfo.exconly().splitlines()[0]
            self.left_out[key] = f"it failed: {first_line:.200}"
            self.outcomes[key[0]] = "failed"
            self.rows.pop(key, None)
            self._write()
        elif report.skipped and key not in self.rows:
            self.left_out.setdefault(key, call.excinfo.value.msg)
        elif report.passed and report.when == "call" and key not in self.left_out:
            self._add_turn(key, item.funcargs["benchmark"])
            self._write()
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        handled = yield
        case, _ = key_of(item)
        if ends_case(item, nextitem) and self.outcomes[case] == "unfinished":
            self.outcomes[case] = "finished"
            self._write()
        return handled

    def finish(self, failed: bool) -> None:
        """Write the results for the last time, as passed if every case finished."""
        if not failed:  # otherwise the GPU may be lost
            self._measure_peak()
        self.results["passed"] = not failed and set(self.outcomes.values()) == {"finished"}
        self._write()

    def _measure_peak(self) -> None:
        """Measure the machine's peak rate, and keep the highest so far."""
        if self.measures_peak:
            rate = machine.peak_rate(self.device)
            self.results["peak_rate"] = max(self.results["peak_rate"], rate)

    def _add_turn(self, key: Key, benchmark: Any) -> None:
        """Add one turn's times and figures to a contender's row."""
        row = self.rows[key]
        figures = dict(benchmark.extra_info)
        self.times[key] += benchmark.stats.stats.data
        row |= {"seconds": _median(self.times[key]), "case": key[0], "contender": key[1]}
        if "device" in figures:
            self.device_times[key] += figures.pop("device")
            row |= _device_figures(self.device_times[key])
        row |= figures

    def _write(self) -> None:
        cases = list(dict.fromkeys(case for case, _ in self.rows))
        self.results["runs"] = [{"started": self.started, "host": setting.host(), "cases": cases}]
        self.results["outcomes"] = self.outcomes
        self.results["rows"] = list(self.rows.values())
        self.results["left_out"] = [
            {"case": case, "contender": contender, "reason": reason}
            for (case, contender), reason in self.left_out.items()
        ]
        result_files.write(self.path, self.results)


def _device_figures(samples: list[tuple[float, bool]]) -> dict[str, Any]:
    """Take a GPU's median time, from the samples in which it did not wait if there are any."""
    unhindered = [seconds for seconds, waited in samples if not waited]
    chosen = unhindered or [seconds for seconds, _ in samples]
    return {"device_seconds": _median(chosen), "device_waited": not unhindered}


def _median(seconds: list[float]) -> float:
    return float(f"{statistics.median(seconds):.4g}")

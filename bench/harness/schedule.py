"""Splits a run between commands, and never between the contenders of one case."""

import time
from collections.abc import Generator, Sequence

import pytest

from bench.harness import machine
from bench.harness.result_files import NOT_SELECTED, OUT_OF_TIME, Results
from bench.harness.store import ends_case, key_of


class Schedule:
    """A pytest plugin that leaves out the cases of earlier runs, and stops between two cases.

    Args:
        seconds: from now. No case starts that would end later, if it were the longest so far.
    """

    def __init__(self, device: str, earlier: Sequence[Results], seconds: float) -> None:
        self.device = device
        self.earlier = earlier
        self.deadline = time.monotonic() + seconds
        self.case_began: float | None = None
        self.longest = 0.0
        self.done_earlier: set[str] = set()

    @pytest.hookimpl(trylast=True)  # after -k
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted: dict[str, set[str]] = {}
        for case, contender in map(key_of, items):
            wanted.setdefault(case, set()).add(contender)
        self.done_earlier = {
            case
            for case, contenders in wanted.items()
            if any(_has_tried(results, case, contenders) for results in self.earlier)
        }
        items[:] = [item for item in items if key_of(item)[0] not in self.done_earlier]

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # around the store, which must end the case
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        self.case_began = self.case_began or time.monotonic()
        failures = item.session.testsfailed
        handled = yield
        if item.session.testsfailed > failures and self.device == "cuda" and machine.gpu_is_lost():
            item.session.shouldfail = "a kernel has crashed, so nothing more can run"
        elif ends_case(item, nextitem) and nextitem:
            now = time.monotonic()
            self.longest = max(self.longest, now - self.case_began)
            self.case_began = now
            if now + self.longest > self.deadline:
                status = int(item.session.testsfailed > 0)
                pytest.exit("another case would not fit in --minutes", status)
        return handled


def _has_tried(results: Results, case: str, contenders: set[str]) -> bool:
    """Say whether an earlier run has done a case, and put off none of these contenders.

    A failure counts, since the same code would spend the same time to fail again.
    """
    put_off = {
        entry["contender"]
        for entry in results["left_out"]
        if entry["case"] == case and entry["reason"] in (NOT_SELECTED, OUT_OF_TIME)
    }
    return results["outcomes"].get(case) in ("finished", "failed") and not put_off & contenders

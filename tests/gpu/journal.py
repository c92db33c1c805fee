"""The results of the GPU check, written as they come, so that a check that is killed keeps them."""

import json
import os
import textwrap
from collections import Counter
from pathlib import Path
from typing import NamedTuple

NOT_RUN = "not run"
UNFINISHED = "unfinished"
PASSED = "passed"
SKIPPED = "skipped"
FAILED = "failed"

RESULTS = "results.jsonl"
DETAIL = 4000  # characters kept of a failure's output
PRINTED_IN_FULL = 10  # later failures get one line each
LISTED = 30  # in the closing report, which must fit on a screen or two


class Result(NamedTuple):
    """The state of a job, or of one test in it. A later result replaces an earlier one."""

    stage: str
    name: str
    outcome: str
    seconds: float = 0.0
    note: str = ""  # one line
    detail: str = ""  # the end of a failure's output

    def __str__(self) -> str:
        return f"{self.outcome.upper()} {self.stage}: {self.name}  {self.note[:200]}".rstrip()


def append_result(path: Path, result: Result) -> None:
    """Add a line in one write, so that several processes can share the file."""
    result = result._replace(seconds=round(result.seconds, 1), detail=result.detail[-DETAIL:])
    with path.open("ab", buffering=0) as file:
        file.write(f"{json.dumps(result._asdict())}\n".encode())


class Journal:
    """Writes ``results.jsonl``, ``summary.json`` and ``check.log``, and prints each failure."""

    def __init__(self, folder: Path, machine: dict[str, str]) -> None:
        self.folder = folder
        self.machine = machine
        self.results: dict[tuple[str, str], Result] = {}
        self._bytes_read = 0
        self._failures_printed = 0
        folder.mkdir(parents=True, exist_ok=True)
        for name in (RESULTS, "check.log"):
            (folder / name).write_text("")

    def record(self, result: Result) -> None:
        append_result(self.folder / RESULTS, result)

    def log(self, source: str, text: str) -> None:
        with (self.folder / "check.log").open("a", encoding="utf-8") as file:
            file.writelines(f"[{source}] {line}\n" for line in text.splitlines())

    def update(self, status: str = "running, or killed") -> None:
        """Take in what any process has recorded since the last call, and print its failures."""
        with (self.folder / RESULTS).open("rb") as file:
            file.seek(self._bytes_read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._bytes_read += sum(map(len, lines))
        new = [Result(**json.loads(line)) for line in lines]
        self.results |= {(result.stage, result.name): result for result in new}
        self._write_summary(status)
        for result in new:
            if result.outcome == FAILED:
                self._print_failure(result)

    def close(self, status: str) -> None:
        """Write the last summary, and print it."""
        self.update(status)
        print(f"\n{', '.join(f'{key} {value}' for key, value in self.machine.items())}")
        problems = self._with_outcome(FAILED) + self._with_outcome(UNFINISHED)
        for result in problems[:LISTED]:
            print(result)
        if len(problems) > LISTED:
            print(f"and {len(problems) - LISTED} more")
        for stage, counts in self._counts().items():
            print(f"{stage:<10} {', '.join(f'{n} {outcome}' for outcome, n in counts.items())}")
        print(f"{status}; the results are in {self.folder}", flush=True)

    def _print_failure(self, result: Result) -> None:
        print(result, flush=True)
        if self._failures_printed < PRINTED_IN_FULL:
            print(textwrap.indent(result.detail, "    "), flush=True)
        self._failures_printed += 1

    def _write_summary(self, status: str) -> None:
        summary = self.machine | {
            "status": status,
            "stages": self._counts(),
            FAILED: list(map(str, self._with_outcome(FAILED))),
            UNFINISHED: list(map(str, self._with_outcome(UNFINISHED))),
        }
        # Not fastvrf's atomic write, whose fsync could hold up the deadline on a busy disk.
        partial = self.folder / "summary.partial"
        partial.write_text(json.dumps(summary, indent=2) + "\n")
        os.replace(partial, self.folder / "summary.json")

    def _with_outcome(self, outcome: str) -> list[Result]:
        return [result for result in self.results.values() if result.outcome == outcome]

    def _counts(self) -> dict[str, Counter[str]]:
        counts: dict[str, Counter[str]] = {}
        for result in self.results.values():
            counts.setdefault(result.stage, Counter())[result.outcome] += 1
        return counts

"""One mutant's trial in a scratch tree: which tests it meets, in what order, and the verdict."""

import importlib.util
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from tests.mutation.child import TRACED_SECONDS, Attempt, Event, in_fork
from tests.mutation.mutants import Mutant

SOLVER = "fastvrf/backends/cuda/solver.py"  # a test that runs any of this may run the C++
# Words of a mutant's path, and of the tests that were written for that code.
HOMES = {
    "radial|distances|near_pairs|center|mixture|cuda/pairs": r"test_radial|past_a_tile.*cuda",
    "self_test|launch.py": "test_self_test",
    "backend.py|shapes|kernels.py|replay|recorder|watch": "test_replay|test_backend",
    "tuner|probes|tiles": "test_tuner",
    "timings": "test_timings",
    "halves|split|balance": "test_pairs",
    "one_pass": "test_fast",
    "plan.py|matrix": "test_backend",
    "_triton|cuda/features": "test_sharing",
}
FIRST = 6  # tests that are tried apart, since collecting all the others takes seconds


class Profile(NamedTuple):
    """What the survey found out about a test."""

    seconds: float
    spawns: bool  # it starts Python, and what that runs is unknown
    reach: list[dict[str, set[str]]]  # lines by file, as text, which outlasts an edit elsewhere
    traced: bool  # else the above are those of tests like it
    new: bool  # since the first survey: it was probably written for a survivor


class Verdict(NamedTuple):
    id: str
    path: str
    result: str  # "caught", "survived", or "invalid" if it cannot be compiled or imported
    test: str  # that caught it
    passed: list[str]  # the tests that did not, in this trial or an earlier one
    seconds: float


def _chance(mutant: Mutant, line: str, name: str, test: Profile) -> float:
    """A guess at how likely the test is to catch it, beside others."""
    path = mutant.path if mutant.path.endswith(".py") else SOLVER
    near = name.startswith("tests/cuda_solver" if path == SOLVER else "tests/triton_kernels")
    in_file = [lines[path] for lines in test.reach if path in lines]
    reach = 0.03 * len(in_file) + sum(line in lines or path != mutant.path for lines in in_file)
    reach = max(reach / len(test.reach), 0.05 if test.spawns else 0.001)
    home = next((tests for words, tests in HOMES.items() if re.search(words, path)), None)
    if home and re.search(home, name):
        reach = 10 * max(reach, 1)
    return reach * (3 if near else 1) * (2 if test.traced else 1) * (30 if test.new else 1)


def order(mutant: Mutant, line: str, tests: dict[str, Profile], past: list[Verdict]) -> list[str]:
    """The quickest and likeliest first. The cases of one test function queue behind each other."""
    kills, spent, cost = Counter[str](), Counter[str](), {}
    for verdict in past:
        kills[verdict.test] += 10 if verdict.path == mutant.path else 1
    own = {
        name: (test.seconds + 0.2) / _chance(mutant, line, name, test) / (1 + kills[name])
        for name, test in tests.items()
    }
    for name in sorted(own, key=own.get):
        function = name.partition("[")[0]
        spent[function] += own[name]
        cost[name] = spent[function]
    tried = {name for verdict in past if verdict.id == mutant.id for name in verdict.passed}
    return sorted(cost, key=lambda name: (name in tried, cost[name]))


class Tree:
    """A scratch tree, in which mutants are tried one after another."""

    def __init__(self, tree: Path, tests: dict[str, Profile], seconds: float) -> None:
        self.tree, self.tests, self.seconds = tree, dict(tests), seconds
        self.sound: set[str] = set()  # tests that have passed here with no mutant

    def judge(self, mutant: Mutant, past: list[Verdict]) -> Verdict:
        start, source = time.monotonic(), (self.tree / mutant.path).read_bytes()
        line = source.splitlines()[mutant.line - 1].decode().strip()
        names = order(mutant, line, self.tests, past)
        self._write(mutant.path, mutant.apply(source))
        try:
            events = self._attempt(names[:FIRST])
            if _outcome(events)[0] == "survived":
                events += self._attempt(names[FIRST:])
        finally:
            self._write(mutant.path, source)
        result, test = _outcome(events)
        if result == "caught" and not self._is_sound(test):
            print(f"{test} fails with no mutant too, so it is left out", flush=True)
            del self.tests[test]
            return self.judge(mutant, past)
        passed = {name for verdict in past if verdict.id == mutant.id for name in verdict.passed}
        passed = sorted((passed | set(_told(events, "passed"))) & set(names))
        seconds = round(time.monotonic() - start, 1)
        return Verdict(mutant.id, mutant.path, result, test, passed, seconds)

    def _is_sound(self, test: str) -> bool:
        if test not in self.sound:
            self.sound.update(_told(self._attempt([test]), "passed"))
        return test in self.sound

    def _attempt(self, names: list[str]) -> list[Event]:
        limits = {name: _limit(self.tests[name]) for name in names}
        return in_fork(self.tree, lambda: Attempt(limits, self.seconds)())

    def _write(self, path: str, source: bytes) -> None:
        (self.tree / path).write_bytes(source)
        # Python would trust the bytecode of a file of the same size, written in the same second.
        Path(importlib.util.cache_from_source(self.tree / path)).unlink(missing_ok=True)


def _limit(test: Profile) -> float:
    """After this long it hangs. One that starts Python may first have to build something."""
    timed = test.traced and test.seconds < TRACED_SECONDS and not test.spawns
    return 10 + 2 * test.seconds if timed else 300 if test.spawns else 60


def _outcome(events: list[Event]) -> tuple[str, str]:
    if not _told(events, "built"):
        return "invalid", ""
    started, passed = _told(events, "started"), _told(events, "passed")
    if started != passed:  # it failed, crashed or hung
        return "caught", started[-1]
    if not started and _told(events, "status") not in ([], [0], [5]):  # it cannot be imported
        return "invalid", ""
    return "survived", ""


def _told(events: list[Event], key: str) -> list[Any]:
    return [event[key] for event in events if key in event]

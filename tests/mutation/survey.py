"""The tests of the GPU path, and what each reaches. It only decides the order of the tests.

Tracing them all would take longer than the mutants do. So the most varied are traced, and each of
the others is taken to be like those whose names are most like its own.
"""

import json
import re
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

from tests.mutation.child import FORK, Event, Listing, Survey, in_fork
from tests.mutation.mutants import files
from tests.mutation.trial import Profile

# Left out: those that count registers, and those that edit the source, which a mutant would upset
# without being noticed.
TESTS = (
    "(cuda or triton or replay or self_test)"
    " and not (test_budgets or test_nvcc or test_faults or planted_in or left_out)"
)
FAR = "cli", "data", "estimators", "gpu", "methods", "mutation", "nn", "packaging", "training"
NEIGHBORS = 3


def survey(trees: list[Path], keywords: str, seconds: float, store: Path) -> dict[str, Profile]:
    """``store`` keeps what was found, so that a later run traces only tests that are new."""
    known = json.loads(store.read_text()) if store.exists() else {"listed": [], "traced": {}}
    tests, traced = _list(trees[0], keywords), known["traced"]
    if new := _varied(set(tests) - set(known["listed"])):
        print(f"tracing {len(new):,} tests, or as many as {seconds:g} s allow", flush=True)
        shares = [new[first :: len(trees)] for first in range(len(trees))]
        with ProcessPoolExecutor(len(trees), FORK) as pool:
            for found in pool.map(partial(_trace, seconds), trees, shares):
                traced |= found
        known |= {"new": new if known["listed"] else [], "listed": known["listed"] + new}
        store.write_text(json.dumps(known))
    sound = {name: found for name, found in traced.items() if found["sound"]}
    if not sound:
        store.unlink()
        raise SystemExit("error: no test passes, even with no mutant")
    print(f"{len(tests):,} tests; {len(traced)} traced, {len(traced) - len(sound)} fail or skip")
    return _profiles([t for t in tests if t in sound or t not in traced], sound, set(known["new"]))


def _list(tree: Path, keywords: str) -> list[str]:
    options = ["--collect-only", "-k", keywords, *(f"--ignore=tests/{name}" for name in FAR)]
    events = in_fork(tree, lambda: Listing().run(options))
    if {"status": 0} not in events:
        log = (tree / "output.log").read_text()
        raise SystemExit(f"{log[-2000:]}\nerror: no tests could be collected for -k {keywords!r}")
    return events[0]["tests"]


def _words(test: str) -> set[str]:
    """Its file, its function and its parameters."""
    return set(re.split(r"::|[-\[\]]", test)) - {""}


def _varied(tests: set[str]) -> list[str]:
    """Each next test is the one whose words are the commonest of those least seen so far."""
    left, seen, ordered = {test: _words(test) for test in sorted(tests)}, Counter[str](), []
    uses = Counter(word for words in left.values() for word in words)
    worth = {word: min(count, 10) for word, count in uses.items()}
    while left:
        ordered.append(max(left, key=lambda test: sum(map(worth.get, left[test]))))
        for word in left.pop(ordered[-1]):
            seen[word] += 1
            worth[word] = min(uses[word], 10) / (1 + seen[word]) ** 3
    return ordered


def _trace(seconds: float, tree: Path, tests: list[str]) -> dict[str, Event]:
    paths, found = files(tree), {}
    text = {path: (tree / path).read_text().splitlines() for path in paths}
    for event in in_fork(tree, lambda: Survey(tests, paths, seconds)()):
        if name := event.pop("test", None):
            lines = defaultdict(list)
            for path, line in event["lines"]:
                lines[path] += [each.strip() for each in text[path][line - 1 : line]]
            found[name] = event | {"lines": lines}
    return found


def _profiles(tests: list[str], traced: dict[str, Event], new: set[str]) -> dict[str, Profile]:
    words = {test: _words(test) for test in [*tests, *traced]}
    lines = {name: {p: set(t) for p, t in found["lines"].items()} for name, found in traced.items()}
    uses, profiles = Counter(word for name in traced for word in words[name]), {}
    for test in tests:
        likeness = {n: sum(uses[word] ** -0.5 for word in words[test] & words[n]) for n in traced}
        near = [test] if test in traced else sorted(traced, key=likeness.get)[-NEIGHBORS:]
        seconds, spawns = (
            mean(traced[name][key] for name in near) for key in ("seconds", "spawns")
        )
        reach = [lines[name] for name in near]
        profiles[test] = Profile(seconds, spawns > 0, reach, test in traced, test in new)
    return profiles

"""Runs the benchmarks on pytest-benchmark, and stores each median with what it was measured on."""

import argparse
import math
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from bench import report
from bench.harness import result_files, setting
from bench.harness.options import DEFAULT_PARTS, TURNS, Options, add_options
from bench.harness.schedule import Schedule
from bench.harness.store import Store
from bench.parts import PARTS, cases_of, results_name

HERE = Path(__file__).parent
RESULTS = HERE / "results"


def main() -> int:
    """Run the chosen parts, print their tables, and return the exit status."""
    parser = _parser()
    args = parser.parse_args()
    args.parts = list(dict.fromkeys(args.parts))
    try:
        _check(args)
        setting.require_native_code(args.device)
        earlier = [result_files.read(path) for path in args.after]
        schedule = Schedule(args.device, earlier, 60 * (args.minutes or math.inf))
        described = setting.describe(args.device, args.smoke)
        if args.process_time:
            described["hardware"] += ", in process time"
        for path, results in zip(args.after, earlier, strict=True):
            setting.require_same(results, described, (path, "this run"))
    except ValueError as error:
        parser.error(str(error))

    # The stored results are replaced only by a whole run that passes.
    name = results_name(args.device, args.parts)
    path = args.out or Path("runs", f"bench-{name}.json")
    store = Store(path, described, measures_peak="jobs" in args.parts)
    status = _run_pytest(args, [store, schedule])
    if schedule.done_earlier and not store.outcomes:
        print("the runs in --after have every case, so nothing was timed", file=sys.stderr)
        return 0
    if not store.rows:
        return status or 1
    store.finish(failed=status != 0)
    print(report.summary(store.results))
    if left := list(store.outcomes.values()).count("unfinished"):
        print(f"cases left: {left}; to time them, add {store.path} to --after", file=sys.stderr)
    if not store.results["passed"]:
        print(f"what was measured is in {store.path}", file=sys.stderr)
    elif args.out is None:
        shutil.move(store.path, RESULTS / f"{name}.json")
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add_options(parser.add_argument, PARTS)
    parser.add_argument("--out", type=Path, help="default: bench/results/DEVICE[-PART].json")
    parser.add_argument("--process-time", action="store_true", help="for one thread on a busy CPU")
    parser.add_argument(
        "--minutes", type=float, help="stop between two cases, so as to end in about this long"
    )
    parser.add_argument(
        "--after",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="earlier results, whose cases are not timed again",
    )
    parser.add_argument("-k", default="", help="pytest's filter, such as 'gram and 20-way'")
    return parser


def _check(args: argparse.Namespace) -> None:
    """Raise a ValueError for options that cannot work, before anything is measured."""
    for name in ("seconds", "minutes"):
        value = getattr(args, name)
        if value is not None and not value > 0:
            raise ValueError(f"--{name} is {value}; it must be above 0")
    if args.process_time and (args.device != "cpu" or torch.get_num_threads() > 1):
        raise ValueError("--process-time needs the CPU, and OMP_NUM_THREADS=1")
    if args.out is None and not _is_whole(args):
        raise ValueError("a partial run needs --out, so that the stored results are not replaced")
    if any(path.resolve() == args.out.resolve() for path in args.after):
        raise ValueError(f"--out would replace {args.out}, which is in --after; name a new file")
    cases_of(args.parts, Options.starting_now(args))  # a part may refuse its options


def _is_whole(args: argparse.Namespace) -> bool:
    """Say whether the run takes all of the default parts, or all of one other part."""
    if args.smoke or args.k or args.seconds or args.minutes or args.after or args.turns < TURNS:
        return False
    if args.parts[0] in DEFAULT_PARTS:
        return set(args.parts) == set(DEFAULT_PARTS)
    return len(args.parts) == 1


class _ParsedOptions:
    """A pytest plugin that hands pytest the options which this command has parsed."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args

    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(vars(self.args))


def _run_pytest(args: argparse.Namespace, plugins: list[object]) -> int:
    arguments = [str(HERE / "test_bench.py"), "-q", "--tb=short", "--benchmark-quiet", "-k", args.k]
    if args.process_time:
        arguments.append("--benchmark-timer=time.process_time")
    # Started from an xdist worker, pytest-benchmark would see its variables and time nothing.
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    return pytest.main(arguments, [_ParsedOptions(args), *plugins])


if __name__ == "__main__":
    sys.exit(main())

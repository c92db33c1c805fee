"""Runs the benchmarks on pytest-benchmark, and stores each median with what it was measured on."""

import argparse
import math
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
import torch

from bench import report, result_files, setting, targets
from bench.schedule import Schedule
from bench.store import Store

HERE = Path(__file__).parent
PARTS = ("jobs", "operators", "scaling")
# The runs whose results are kept, each in a file of its own: DEVICE.json, with this suffix.
STORED = {frozenset(PARTS): "", frozenset(["covariances"]): "-covariances"}


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    suffix = STORED.get(frozenset(args.parts))
    try:
        _check(args, stored=suffix is not None)
        setting.require_native_code(args.device)
        earlier = [result_files.read(path) for path in args.after]
        schedule = Schedule(args.device, earlier, 60 * (args.minutes or math.inf))
        described = setting.describe(args.device, args.smoke)
        described["hardware"] += ", in process time" * args.process_time
        for path, results in zip(args.after, earlier, strict=True):
            setting.require_same(results, described, (path, "this run"))
    except ValueError as error:
        parser.error(str(error))

    # The stored results are replaced only by a whole run that passes.
    store = Store(args.out or Path("runs", f"bench-{args.device}{suffix}.json"), described)
    status = _run(args, [store, schedule])
    if schedule.done_earlier and not store.outcomes:
        print("the runs in --after have every case, so nothing was timed", file=sys.stderr)
        return 0
    if not store.rows:
        return status or 1
    store.finish(failed=status != 0)
    print(report.tables(store.results), targets.tables(store.results), sep="\n\n")
    if left := list(store.outcomes.values()).count("unfinished"):
        print(f"cases left: {left}; to time them, add {store.path} to --after", file=sys.stderr)
    if not store.results["passed"]:
        print(f"what was measured is in {store.path}", file=sys.stderr)
    elif args.out is None:
        shutil.move(store.path, HERE / "results" / f"{args.device}{suffix}.json")
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, help="default: bench/results/DEVICE.json")
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "covariances"], default=PARTS)
    parser.add_argument("--process-time", action="store_true", help="for one thread on a busy CPU")
    parser.add_argument(
        "--smoke", action="store_true", help="small problems and no Inductor, to test the harness"
    )
    parser.add_argument(
        "--seconds", type=float, help="then leave out rivals that are slow to start"
    )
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
    parser.add_argument("--turns", type=int, choices=range(1, 6), help="of each; by default 5")
    parser.add_argument("-k", default="", help="pytest's filter, such as 'gram and 20-way'")
    return parser


def _check(args: argparse.Namespace, stored: bool) -> None:
    for name in ("seconds", "minutes"):
        if (value := getattr(args, name)) is not None and not value > 0:
            raise ValueError(f"--{name} is {value}; it must be above 0")
    if args.process_time and (args.device != "cpu" or torch.get_num_threads() > 1):
        raise ValueError("--process-time needs the CPU, and OMP_NUM_THREADS=1")
    limits = args.smoke, args.k, args.seconds, args.minutes, args.after, args.turns
    if args.out is None and (any(limits) or not stored):
        raise ValueError("a partial run needs --out, so that the stored results are not replaced")
    if any(path.resolve() == args.out.resolve() for path in args.after):
        raise ValueError(f"--out would replace {args.out}, which is in --after; name a new file")


def _run(args: argparse.Namespace, plugins: list[object]) -> int:
    options = ["-q", "--tb=short", "--benchmark-quiet", "-k", args.k, f"--device={args.device}"]
    options += [f"--turns={args.turns}"] if args.turns else []
    options += [f"--deadline={time.time() + args.seconds}"] if args.seconds else []
    options += ["--smoke"] * args.smoke
    options += ["--benchmark-timer=time.process_time"] * args.process_time
    # Started from an xdist worker, pytest-benchmark would see its variables and time nothing.
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    return pytest.main([*options, *(str(HERE / f"test_{part}.py") for part in args.parts)], plugins)


if __name__ == "__main__":
    sys.exit(main())

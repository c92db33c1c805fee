"""Runs the benchmarks on pytest-benchmark, and stores each median with what it was measured on."""

import argparse
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
import torch

from bench import report, targets
from bench.store import Store

HERE = Path(__file__).parent
PARTS = ("jobs", "operators", "scaling")
# The runs whose results are kept, each in a file of its own: DEVICE.json, with this suffix.
STORED = {frozenset(PARTS): "", frozenset(["covariances"]): "-covariances"}


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, help="default: bench/results/DEVICE.json")
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "covariances"], default=PARTS)
    parser.add_argument("--process-time", action="store_true", help="for one thread on a busy CPU")
    parser.add_argument("--smoke", action="store_true", help="small problems, to test the harness")
    parser.add_argument(
        "--seconds", type=float, help="then leave out rivals that are slow to start"
    )
    parser.add_argument("--turns", type=int, choices=range(1, 6), help="of each; by default 5")
    parser.add_argument("-k", default="", help="pytest's filter, such as 'gram and 20-way'")
    args = parser.parse_args()
    suffix = STORED.get(frozenset(args.parts))
    if args.process_time and (args.device != "cpu" or torch.get_num_threads() > 1):
        parser.error("--process-time needs the CPU, and OMP_NUM_THREADS=1")
    if args.out is None and (args.smoke or args.k or args.seconds or args.turns or suffix is None):
        parser.error("a partial run needs --out, so that it does not replace the stored results")

    # The stored results are replaced only by a whole run that passes.
    store = Store(args.out or Path("runs", f"bench-{args.device}{suffix}.json"), args.device)
    store.results["hardware"] += ", in process time" * args.process_time
    status = _run(args, store)
    if not store.rows:
        return status or 1
    store.finish(passed=status == 0)
    if status:
        print(f"what was measured is in {store.path}", file=sys.stderr)
    elif args.out is None:
        shutil.move(store.path, HERE / "results" / f"{args.device}{suffix}.json")
    print(report.tables(store.results), targets.tables(store.results), sep="\n\n")
    return status


def _run(args: argparse.Namespace, store: Store) -> int:
    options = ["-q", "--benchmark-quiet", "-k", args.k, f"--device={args.device}"]
    options += [f"--turns={args.turns}"] if args.turns else []
    options += [f"--deadline={time.time() + args.seconds}"] if args.seconds else []
    options += ["--smoke"] * args.smoke
    options += ["--benchmark-timer=time.process_time"] * args.process_time
    # Started from an xdist worker, pytest-benchmark would see its variables and time nothing.
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    return pytest.main([*options, *(str(HERE / f"test_{part}.py") for part in args.parts)], [store])


if __name__ == "__main__":
    sys.exit(main())

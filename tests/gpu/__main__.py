"""Checks fastvrf on a GPU, offline, and writes its results as it goes. See docs/gpu-check.md."""

import argparse
import os
import platform
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

import torch

from tests.gpu.journal import Journal
from tests.gpu.runner import Runner
from tests.gpu.stages import STAGES, Setting, choose_jobs, real_data


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {min(unknown)!r}; the stages are {', '.join(STAGES)}")
    if not options.rehearse and not torch.cuda.is_available():
        parser.error("torch finds no GPU; --rehearse runs without one")
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        setting = _setting(options, Path(scratch))
        jobs = choose_jobs(setting, options.stages or STAGES, options.k)
        if not jobs:
            parser.error(f"on this card, those stages have no job with {options.k!r} in its name")
        journal = Journal(setting.out, _machine(options.rehearse))
        return Runner(jobs, journal, setting.processes).run(options.seconds)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tests.gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(STAGES)}; by default all")
    parser.add_argument("-k", default="", help="only the jobs with this text in their names")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"), help="results folder")
    parser.add_argument("--seconds", type=float, default=3600, help="the deadline for all of it")
    parser.add_argument("--patience", type=float, default=1, help="multiplies each test's limit")
    parser.add_argument("--rehearse", action="store_true", help="go through the stages on the CPU")
    return parser


def _setting(options: argparse.Namespace, scratch: Path) -> Setting:
    setting = Setting(options.out.resolve(), scratch, None, cores=1, patience=options.patience)
    if options.rehearse:
        return setting
    card = torch.cuda.get_device_properties(0)
    return setting._replace(
        architecture=f"{card.major}.{card.minor}",
        gibibytes=card.total_memory / 2**30,
        cores=len(os.sched_getaffinity(0)),
    )


def _machine(rehearse: bool) -> dict[str, str]:
    triton = next((found.version for found in distributions(name="triton")), "absent")
    return {
        "device": "CPU (a rehearsal)" if rehearse else torch.cuda.get_device_name(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": triton,
        "data": "Omniglot" if real_data() else "synthetic",
    }


if __name__ == "__main__":
    sys.exit(main())

"""Checks fastvrf on a GPU, offline, with ten minutes of time-outs. See docs/gpu-check.md."""

import argparse
import json
import platform
import shutil
import signal
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path

import torch

from tests.gpu.runner import STOP, Outcome, run_stage
from tests.gpu.stages import NEED_DATA, SCRATCH, Stage, real_data, waves

ARCHIVE, PARTIAL = "gpu-check.tar.gz", "gpu-check.partial"


def main() -> int:
    options = _parse()
    out = options.out.resolve()
    shutil.rmtree(work := out / PARTIAL, ignore_errors=True)
    work.mkdir(parents=True)
    machine = _machine(options.rehearse)
    outcomes: list[Outcome] = []
    for stages in _plan(work, options):
        print(f"running {', '.join(stage.name for stage in stages)}", file=sys.stderr)
        with ThreadPoolExecutor(1 if options.rehearse else len(stages)) as pool:
            outcomes += pool.map(lambda stage: run_stage(stage, work, options.patience), stages)
        summary = machine | {"stages": [outcome._asdict() for outcome in outcomes]}
        for folder in (work, out):
            (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    _pack(work, out / ARCHIVE)

    print(f"\n{', '.join(f'{key} {value}' for key, value in machine.items())}")
    print(f"results in {out / ARCHIVE}\n")
    for stage, result, seconds, note in outcomes:
        print(f"{stage:<10} {result:<9} {seconds:5.0f} s  {note[:100]}")
    return int(any(outcome.result != "passed" for outcome in outcomes))


def _plan(work: Path, options: argparse.Namespace) -> list[list[Stage]]:
    if options.rehearse:
        plan = waves(work, None)
    else:
        card = torch.cuda.get_device_properties(0)
        plan = waves(work, f"{card.major}.{card.minor}", card.total_memory / 2**30)
    wanted = set(options.stages)
    wanted |= {"data"} if wanted & NEED_DATA else set()
    plan = [[stage for stage in wave if not wanted or stage.name in wanted] for wave in plan]
    return [wave for wave in plan if wave]


def _pack(work: Path, archive: Path) -> None:
    """Without the weights, which would be nearly all of its size."""
    shutil.rmtree(work / SCRATCH, ignore_errors=True)
    with tarfile.open(archive, "w:gz") as tar:
        for path in sorted(work.rglob("*")):
            if path.is_file() and path.suffix != ".safetensors":
                tar.add(path, "gpu-check" / path.relative_to(work))
    shutil.rmtree(work)


def _parse() -> argparse.Namespace:
    names = [stage.name for wave in waves(Path(), None) for stage in wave]
    parser = argparse.ArgumentParser("python -m tests.gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"), help="results folder")
    parser.add_argument("--patience", type=float, default=1.0, help="multiplies every time-out")
    parser.add_argument("--rehearse", action="store_true", help="go through the stages on the CPU")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(names):
        parser.error(f"there is no stage {min(unknown)!r}; the stages are {', '.join(names)}")
    if not options.rehearse and not torch.cuda.is_available():
        parser.error("torch finds no GPU; --rehearse runs without one")
    return options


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
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: STOP.set())
    sys.exit(main())

"""Runs the benchmarks on pytest-benchmark, and stores each median with what it was measured on."""

import argparse
import datetime
import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from bench import machine, report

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
    parser.add_argument("-k", default="", help="pytest's filter, such as 'gram and 20-way'")
    args = parser.parse_args()
    suffix = STORED.get(frozenset(args.parts))
    if args.process_time and (args.device != "cpu" or torch.get_num_threads() > 1):
        parser.error("--process-time needs the CPU, and OMP_NUM_THREADS=1")
    if args.out is None and (args.smoke or args.k or args.seconds or suffix is None):
        parser.error("a partial run needs --out, so that it does not replace the stored results")

    peak = machine.peak_rate(args.device)
    with tempfile.TemporaryDirectory() as folder:
        raw = Path(folder, "raw.json")
        command = [sys.executable, "-m", "pytest", "-q", "--benchmark-quiet", "-k", args.k]
        command += [f"--device={args.device}", f"--benchmark-json={raw}", *["--smoke"] * args.smoke]
        command += [f"--deadline={time.time() + args.seconds}"] if args.seconds else []
        command += ["--benchmark-timer=time.process_time"] * args.process_time
        command += [str(HERE / f"test_{part}.py") for part in args.parts]
        # Started from an xdist worker, pytest-benchmark would see its variables and time nothing.
        outside = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
        status = subprocess.call(command, env=outside)
        if not raw.exists() or not raw.stat().st_size:
            return status or 1
        results = _summary(json.loads(raw.read_text()), args.device)
    results["peak_rate"] = max(peak, machine.peak_rate(args.device))
    results["hardware"] += ", in process time" * args.process_time
    results["passed"] = status == 0
    if status and args.out is None:
        return status
    out = args.out or HERE / "results" / f"{args.device}{suffix}.json"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(results, indent=1) + "\n")
    print(report.tables(results))
    return status


def _summary(raw: dict[str, Any], device: str) -> dict[str, Any]:
    """One row for each case and contender, with the median over all its turns."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for entry in raw["benchmarks"]:
        extra = entry["extra_info"]
        row = rows.setdefault((entry["group"], extra["contender"]), {"seconds": []})
        row |= {"case": entry["group"], **extra, "seconds": row["seconds"] + entry["stats"]["data"]}
    for row in rows.values():
        row["seconds"] = float(f"{statistics.median(row['seconds']):.4g}")
    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    threads = torch.get_num_threads()
    cpu = f"{raw['machine_info']['cpu'].get('brand_raw')}, {threads} thread{'s' * (threads > 1)}"
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else cpu,
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "versions": {"python": platform.python_version()}
        | {
            n: installed[n]
            for n in ("torch", "triton", "gpytorch", "scikit-learn")
            if n in installed
        },
        "commit": str(raw["commit_info"].get("id"))[:7]
        + " with changes" * raw["commit_info"]["dirty"],
        "date": datetime.date.today().isoformat(),
        "rows": list(rows.values()),
    }


if __name__ == "__main__":
    sys.exit(main())

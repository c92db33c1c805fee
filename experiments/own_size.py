"""The time and memory of ``fastvrf fit`` and ``predict``, for many classes and many queries."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from experiments.harness.lab import Lab
from experiments.harness.tables import Table

WIDTH = 384
SHOT = 5
FEW_CLASSES = 20


def commands(lab: Lab) -> Table:
    """Measure whole commands on generated embeddings."""
    classes = FEW_CLASSES if lab.smoke else 1000
    random = np.random.default_rng(0)
    labels = np.arange(classes).repeat(SHOT)
    centers = random.normal(size=(classes, WIDTH))
    features = (centers[labels] + 2 * random.normal(size=(len(labels), WIDTH))).astype(np.float32)
    few = slice(FEW_CLASSES * SHOT)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "large.npz"), features=features, labels=labels)
        np.savez(Path(folder, "small.npz"), features=features[few], labels=labels[few])
        cost = _cost("fit large.npz --out large", folder)
        rows = [[f"`fit`, {classes:,} classes × {SHOT}", *cost]]
        _cost("fit small.npz --out small", folder)
        for queries in (100,) if lab.smoke else (10_000, 300_000):
            np.savez(Path(folder, "new.npz"), features=np.resize(features, (queries, WIDTH)))
            cost = _cost("predict small new.npz --out new.csv", folder)
            rows.append([f"`predict`, {queries:,} rows, {FEW_CLASSES} classes", *cost])
    return Table(["command", "seconds", "peak memory, MiB"], rows)


def _cost(command: str, folder: str) -> tuple[str, str]:
    """Word the CPU seconds and the peak MiB of a command, in its own process on one thread."""
    program = (
        "import sys, time; from fastvrf.cli import main; assert main(sys.argv[1:]) == 0; "
        "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, *command.split(), "--device", "cpu"],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    seconds, kibibytes = map(float, result.stdout.split()[-2:])
    return f"{seconds:.1f}", f"{kibibytes / 1024:,.0f}"


TABLES = [commands]

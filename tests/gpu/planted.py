"""A check of planted jobs, in a process of its own, for the tests of the check itself."""

import json
import pickle
import subprocess
import sys
import time
from pathlib import Path

from tests.gpu.journal import RESULTS, Journal, Result
from tests.gpu.runner import ROOT, Job, Runner


def start(jobs: list[Job], out: Path, cores: int = 2, seconds: float = 100) -> subprocess.Popen:
    """What it prints goes to ``out/printed``."""
    (out / "planted").write_bytes(pickle.dumps((jobs, cores, seconds)))
    with (out / "printed").open("w") as printed:
        command = [sys.executable, "-m", __name__, out]
        return subprocess.Popen(command, cwd=ROOT, stdout=printed, stderr=printed)


def results(out: Path) -> dict[str, Result]:
    """The last result under each name."""
    lines = (out / RESULTS).read_text().splitlines()
    return {result.name: result for result in (Result(**json.loads(line)) for line in lines)}


def outcomes(out: Path) -> dict[str, str]:
    return {name: result.outcome for name, result in results(out).items()}


def summary(out: Path) -> dict:
    return json.loads((out / "summary.json").read_text())


def wait_for_text(path: Path, text: str) -> None:
    deadline = time.monotonic() + 60
    while not (path.exists() and text in path.read_text()):
        assert time.monotonic() < deadline, f"{text!r} did not reach {path} within a minute"
        time.sleep(0.02)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    jobs, cores, seconds = pickle.loads((folder / "planted").read_bytes())
    sys.exit(Runner(jobs, Journal(folder, {"device": "none"}), cores).run(seconds))

"""The stages of the GPU check, as commands to run in the repository's root."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

PYTHON = sys.executable
DEVICE_TESTS = [
    "tests/triton_kernels/test_values.py",
    "tests/triton_kernels/test_layouts.py",
    "tests/cuda_solver/test_values.py",
    "tests/covariances/test_hard_inputs.py",
    "tests/covariances/test_contract.py::test_values_and_gradients_are_the_references",
    "tests/gpu/test_streams.py",
    "tests/gpu/test_scale.py",
    "tests/triton_kernels/test_tuner.py::test_on_a_gpu_the_default_tiles_are_right_and_can_be_timed",
]
WORKER_GIB = 20  # what one process may hold while it runs those
# One cell of each job. A benchmark that is cut short stores nothing, and all take many minutes.
CELLS = ["20-way-x256", "128x100x20", "marginal-cosine", "mixture-105"]


class Stage(NamedTuple):
    name: str
    seconds: float  # for all its commands together
    commands: list[list[str]]
    environment: dict[str, str]


def waves(out: Path, architecture: str | None, gibibytes: float = 80) -> list[list[Stage]]:
    """The stages of a wave run side by side; those that take timings have the machine alone.

    Args:
        out: the folder for results.
        architecture: the card's, as in "9.0", or None to rehearse on the CPU.
        gibibytes: the card's memory.
    """
    real = architecture is not None
    workers = min(10, max(1, (os.cpu_count() or 1) - 5))
    # A rehearsal only collects the tests, since the ordinary suite runs them on the CPU already.
    pytest = [PYTHON, "-m", "pytest", "-q", "--tb=short", *([] if real else ["--collect-only"])]
    operators = ["tests/ops", "-k", "cuda", f"-n{workers}", f"--junitxml={out}/operators.xml"]
    fitting = min(3, max(1, int(gibibytes // WORKER_GIB)))
    device = [*DEVICE_TESTS, f"-n{fitting}", f"--junitxml={out}/device.xml"]
    bench = [PYTHON, "-m", "bench", "--out", f"{out}/bench.json", "--parts", "jobs", "covariances"]
    bench += ["--seconds", "70", "--device"]
    bench += ["cuda", "-k", " or ".join(CELLS)] if real else ["cpu", "--smoke"]
    one_thread = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    # One worker takes all the random cases, and compiles what their odd addresses need.
    fewer_cases = {"FASTVRF_CASES": "100"}
    return [
        [_build(out, architecture)],
        [
            Stage("operators", 210, [pytest + operators], one_thread | fewer_cases),
            Stage("device", 210, [pytest + device], one_thread),
            _sanitizer("memcheck", real),
            _sanitizer("racecheck", real),
        ],
        [Stage("bench", 130, [bench], {})],
        [_training(out, real)],
    ]


def _build(out: Path, architecture: str | None) -> Stage:
    # A rehearsal leaves the checkout's modules as they are, and can do without nvcc.
    where = [] if architecture else [f"{out}/modules"]
    environment = {
        "FASTVRF_BUILD_CPU": "on",
        "FASTVRF_BUILD_CUDA": "on" if architecture else "auto",
        "TORCH_CUDA_ARCH_LIST": architecture or "9.0",
    }
    commands = [[PYTHON, "-m", "csrc.build", *where], [PYTHON, "-m", "fastvrf", "info"]]
    return Stage("build", 70, commands, environment)


def _sanitizer(tool: str, real: bool) -> Stage:
    sanitizer = [_toolkit_program("compute-sanitizer"), "--tool", tool, "--error-exitcode", "1"]
    sanitizer += ["--launch-timeout", "0"]  # else it checks nothing if torch is slow to load
    sanitizer += ["--target-processes", "application-only", "--report-api-errors", "no"]
    workload = [*(sanitizer if real else []), PYTHON, "-m", "tests.gpu.workload"]
    # Torch's allocator would hide an overrun inside one of its own large blocks.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
    return Stage(tool, 210, [[*workload, "solver"], [*workload, "operators"]], environment)


def _toolkit_program(name: str) -> str:
    """From the path, or else from where the build looks for nvcc."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return shutil.which(name) or shutil.which(name, path=f"{home}/bin") or name


def _training(out: Path, real: bool) -> Stage:
    fastvrf, device = [PYTHON, "-m", "fastvrf"], ["--device", "cuda" if real else "cpu"]
    options = [*device, "--json", *(["--backend", "cuda"] if real else [])]
    train = [*fastvrf, "train", "sine", "--steps", "500" if real else "3", "--overwrite", *options]
    commands = [
        [*train, "--out", f"{out}/sine", "--bases", "256", "--context", "cell", "--tasks", "16"],
        *([[*train, "--out", f"{out}/sine-graph", "--graph"]] if real else []),
        [*fastvrf, "eval", f"{out}/sine", *options],
    ]
    return Stage("training", 60, commands, {})

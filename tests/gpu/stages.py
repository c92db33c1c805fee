"""The stages of the GPU check, as commands to run in the repository's root."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

PYTHON = sys.executable
DEVICE_TESTS = [
    "tests/triton_kernels/test_values.py",
    "tests/triton_kernels/test_pairs.py",
    "tests/triton_kernels/test_sharing.py",
    "tests/triton_kernels/test_layouts.py",
    "tests/cuda_solver/test_values.py",
    "tests/covariances/test_hard_inputs.py",
    "tests/covariances/test_contract.py::test_values_and_gradients_are_the_references",
    "tests/gpu/test_streams.py",
    "tests/gpu/test_scale.py",
    "tests/training/test_step.py::test_a_cuda_graph_trains_as_eager_steps_do",
    "tests/triton_kernels/test_tuner.py::test_on_a_gpu_the_default_tiles_are_right_and_can_be_timed",
]
WORKER_GIB = 20  # what one process may hold while it runs those
# Of each job, the papers' own sizes, where the host's time decides, and one large cell.
CELLS = ["sine-", "20-way-", "1024x25x5", "128x100x20", "marginal-cosine", "mixture-105"]
NEED_DATA = {"graph", "omniglot", "dkt"}
SCRATCH = "scratch"  # the part of the results folder that is not kept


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
    bench += ["--seconds", "50", "--turns", "3", "--device"]
    bench += ["cuda", "-k", " or ".join(CELLS)] if real else ["cpu", "--smoke"]
    one_thread = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    # One worker takes all the random cases, and compiles what their odd addresses need.
    fewer_cases = {"FASTVRF_CASES": "100"}
    return [
        [_build(out, architecture), _data(out)],
        [
            Stage("operators", 210, [pytest + operators], one_thread | fewer_cases),
            Stage("device", 210, [pytest + device], one_thread),
            _sanitizer("memcheck", real),
            _sanitizer("racecheck", real),
        ],
        _training(out, real),
        [Stage("bench", 170, [bench], {})],
    ]


def _build(out: Path, architecture: str | None) -> Stage:
    # A rehearsal leaves the checkout's modules as they are, and can do without nvcc.
    where = [] if architecture else [f"{out}/{SCRATCH}/modules"]
    environment = {
        "FASTVRF_BUILD_CPU": "on",
        "FASTVRF_BUILD_CUDA": "on" if architecture else "auto",
        "TORCH_CUDA_ARCH_LIST": architecture or "9.0",
    }
    commands = [[PYTHON, "-m", "csrc.build", *where], [PYTHON, "-m", "fastvrf", "info"]]
    return Stage("build", 70, commands, environment)


def _sanitizer(tool: str, real: bool) -> Stage:
    sanitizer = [_toolkit_program("compute-sanitizer"), "--tool", tool]
    sanitizer += ["--launch-timeout", "0"]  # else it checks nothing if torch is slow to load
    sanitizer += ["--target-processes", "application-only", "--report-api-errors", "no"]
    commands = []
    for part in ("solver", "operators"):
        # In Triton's reductions several threads store the same sum, which racecheck may report
        # (triton-lang/triton issue 7264). So there its reports are logged, and fail nothing.
        status = ["--error-exitcode", "0" if (tool, part) == ("racecheck", "operators") else "1"]
        commands.append([*(sanitizer + status) * real, PYTHON, "-m", "tests.gpu.workload", part])
    # Torch's allocator would hide an overrun inside one of its own large blocks.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
    return Stage(tool, 210, commands, environment)


def _toolkit_program(name: str) -> str:
    """From the path, or else from where the build looks for nvcc."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return shutil.which(name) or shutil.which(name, path=f"{home}/bin") or name


def real_data() -> Path | None:
    """The user's data folder, if it holds Omniglot. Nothing is downloaded."""
    folder = os.environ.get("FASTVRF_DATA")
    return Path(folder).resolve() if folder and Path(folder, "omniglot").is_dir() else None


def _with_data(out: Path) -> dict[str, str]:
    data = real_data() or out / SCRATCH / "data"
    return {"FASTVRF_DATA": str(data), "FASTVRF_CACHE": f"{out}/{SCRATCH}/cache"}


def _data(out: Path) -> Stage:
    environment = _with_data(out)
    command = [PYTHON, "-m", "tests.gpu.characters", environment["FASTVRF_DATA"]]
    return Stage("data", 70, [command if real_data() else [*command, "--synthetic"]], environment)


def _training(out: Path, real: bool) -> list[Stage]:
    def learn(run: str, steps: int, recipe: str) -> list[str]:
        command = [PYTHON, "-m", "tests.gpu.learning", f"{out}/{run}", *recipe.split()]
        if real:
            return [*command, "--steps", str(steps), "--device", "cuda"]
        command = [word for word in command if word != "--graph"]
        # Sines are cheap, and after 60 steps their error is still a matter of rounding.
        steps = 200 if run.startswith("sine") else 60
        return [*command, "--steps", str(steps), "--episodes", "20", "--device", "cpu"]

    features = "--bases 512 --context cell"
    agreement = [PYTHON, "-m", "tests.gpu.agreement", f"{out}/omniglot"]
    commands = {
        "training": [learn("sine", 500, f"sine {features} --tasks 16")],
        "graph": [
            learn("sine-graph", 500, "sine --graph"),
            learn("omniglot-graph-bf16", 500, f"omniglot {features} --way 20 --graph --bf16"),
        ],
        "omniglot": [
            learn("omniglot", 500, f"omniglot {features} --way 20"),
            # With this many queries they take the float16 pairs, while the support stays in TF32.
            [*agreement, "--episodes", "200" if real else "1", "--queries", "19" if real else "2"],
        ],
        "dkt": [learn("dkt", 300, "omniglot --method dkt --backbone conv4 --way 20")],
    }
    environment = _with_data(out) | {"OMP_NUM_THREADS": "3" if real else "1"}
    return [Stage(name, 110, lines, environment) for name, lines in commands.items()]

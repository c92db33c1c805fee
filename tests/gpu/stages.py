"""The stages of the GPU check, as jobs to run in the repository's root."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from tests.gpu.journal import RESULTS
from tests.gpu.runner import Job
from tests.gpu.smoke_cases import CASES, SolverCase
from tests.gpu.watchdog import watched_pytest

# What fails most plainly comes first, and what takes timings comes last.
STAGES = [
    "build",
    "smoke",
    "portable",
    "device",
    "operators",
    "memcheck",
    "racecheck",
    "training",
    "bench",
]
PYTHON = sys.executable
BUILD = "build/modules"
DEVICE_TESTS = [
    "tests/triton_kernels/test_values.py",
    "tests/triton_kernels/test_pairs.py",
    "tests/triton_kernels/test_fast.py",
    "tests/triton_kernels/test_radial.py",
    "tests/triton_kernels/test_sharing.py",
    "tests/triton_kernels/test_layouts.py",
    "tests/cuda_solver/test_values.py",
    "tests/covariances/test_hard_inputs.py",
    "tests/covariances/test_wide_points.py",
    "tests/covariances/test_contract.py::test_values_and_gradients_are_the_references",
    "tests/covariances/test_posterior.py::test_it_agrees_with_scikit_learn_after_updates",
    "tests/covariances/test_posterior.py::test_samples_are_repeatable_batched_and_differentiable",
    "tests/gpu/test_streams.py",
    "tests/gpu/test_scale.py",
    "tests/training/test_step.py::test_a_cuda_graph_trains_as_eager_steps_do",
    "tests/triton_kernels/test_tuner.py::test_on_a_gpu_the_default_tiles_are_right_and_can_be_timed",
]
RANDOM_TESTS = "tests/ops/test_random.py"
DEVICE_WORKER_GIB = 20  # what one process may hold while it runs the device tests
PROCESS_GIB = 2  # and while it runs anything else
# Of each job, the papers' own sizes, where the host's time decides, and one large cell.
CELLS = ["sine-", "20-way-", "1024x25x5", "128x100x20", "marginal-cosine", "mixture-105"]
# Seconds after which a test or a smoke case counts as hung, and a longer job.
SHORT, LONG = 120, 360


class Setting(NamedTuple):
    """The machine and the folders for which the jobs are made."""

    out: Path  # for results
    scratch: Path  # for what is not kept
    architecture: str | None  # the card's, as in "9.0", or None to rehearse on the CPU
    gibibytes: float = 80  # the card's memory
    cores: int = 16
    patience: float = 1  # multiplies every limit

    @property
    def real(self) -> bool:
        return self.architecture is not None

    @property
    def processes(self) -> int:
        """How many may run at once."""
        return max(min(self.cores, int(self.gibibytes // PROCESS_GIB)), 1)


def choose_jobs(setting: Setting, stages: list[str], text: str = "") -> list[Job]:
    """The jobs of these stages that have ``text`` in their names, and those that they need."""
    jobs = all_jobs(setting)
    wanted = {str(job) for job in jobs if job.stage in stages and text in job.name}
    for job in reversed(jobs):
        if str(job) in wanted:
            wanted.update(job.needs)
    return [job for job in jobs if str(job) in wanted]


def all_jobs(setting: Setting) -> list[Job]:
    """In the order of ``STAGES``."""
    shared = {
        "OMP_NUM_THREADS": "1",
        "OMP_WAIT_POLICY": "passive",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # A cache of its own has no tuned tiles or self-test results, and leaves the user's alone.
        "FASTVRF_CACHE": f"{setting.scratch}/cache",
    }
    checks = [
        *_smoke(setting),
        *_tests(setting),
        *_sanitized(setting, "memcheck"),
        *_sanitized(setting, "racecheck"),
        *_training(setting),
    ]
    jobs = [job._replace(environment={**shared, **job.environment}) for job in checks]
    jobs.append(_bench(setting))
    if setting.real:  # a rehearsal uses the checkout's modules
        jobs = [job._replace(needs=(BUILD, *job.needs)) for job in jobs]
    return [
        job._replace(seconds=job.seconds * setting.patience) for job in [_build(setting), *jobs]
    ]


def _build(setting: Setting) -> Job:
    # A rehearsal leaves the checkout's modules as they are, and can do without nvcc.
    where = [] if setting.real else [f"{setting.scratch}/modules"]
    environment = {
        "FASTVRF_BUILD_CPU": "on",
        "FASTVRF_BUILD_CUDA": "on" if setting.real else "auto",
        "TORCH_CUDA_ARCH_LIST": setting.architecture or "9.0",
    }
    command = [PYTHON, "-m", "csrc.build", *where]
    return Job(*BUILD.split("/"), command, LONG, environment=environment)


def _smoke_cases(setting: Setting) -> list[str]:
    """On any card but Hopper, the portable tiles are its own."""
    hopper = setting.architecture in ("9.0", None)
    return [name for name, case in CASES.items() if hopper or not case.portable]


def _smoke(setting: Setting) -> list[Job]:
    info = [PYTHON, "-m", "fastvrf", "info", "--check", "--device"]
    jobs = [Job("smoke", "info", [*info, "cuda" if setting.real else "cpu"], LONG)]
    for name in _smoke_cases(setting):
        command = [PYTHON, "-m", "tests.gpu.smoke", name, *([] if setting.real else ["--runs=2"])]
        jobs.append(Job("portable" if CASES[name].portable else "smoke", name, command, SHORT))
    return jobs


def _tests(setting: Setting) -> list[Job]:
    def pytest(stage: str, name: str, workers: int, seconds: float, *tests: str) -> Job:
        limit = seconds * setting.patience
        arguments = watched_pytest(stage, setting.out / RESULTS, setting.scratch, limit)
        arguments += ["-m", ""]  # those marked `full` too: most are slow only in the simulator
        # A rehearsal only collects the tests, since the ordinary suite runs them on the CPU.
        arguments += [f"-n{workers}", *tests, *([] if setting.real else ["--collect-only"])]
        return Job(stage, name, [PYTHON, *arguments], cores=workers)

    large = min(max(int(setting.gibibytes // DEVICE_WORKER_GIB), 1), 3, setting.processes)
    others = max(setting.processes - large - 1, 1)
    # The random cases are one long test, which compiles what their odd addresses need.
    random = pytest("operators", "random", 1, LONG, "-k", "cuda", RANDOM_TESTS)
    operators = "-k", "cuda", "tests/ops", f"--ignore={RANDOM_TESTS}"
    return [
        pytest("device", "tests", large, SHORT, *DEVICE_TESTS),
        random._replace(environment={"FASTVRF_CASES": "100"}),
        pytest("operators", "tests", others, SHORT, *operators),
    ]


def _sanitized(setting: Setting, tool: str) -> list[Job]:
    sanitizer = [_toolkit_program("compute-sanitizer"), "--tool", tool, "--print-limit", "10"]
    sanitizer += ["--launch-timeout", "0"]  # else it checks nothing if torch is slow to load
    sanitizer += ["--target-processes", "application-only", "--report-api-errors", "no"]
    # Torch's allocator would hide an overrun inside one of its own large blocks.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    runs = 2 if tool == "memcheck" else 1  # the second is a replay, which allocates for itself
    jobs = []
    for name in _smoke_cases(setting):
        solves = isinstance(CASES[name], SolverCase)
        if solves and not CASES[name].ours:
            continue
        # In Triton's reductions several threads store the same sum, which racecheck may report
        # (triton-lang/triton issue 7264). So there its reports are logged, and fail nothing.
        status = ["--error-exitcode", "0" if tool == "racecheck" and not solves else "1"]
        command = [PYTHON, "-m", "tests.gpu.smoke", name, "--small", f"--runs={runs}"]
        if setting.real:
            command = sanitizer + status + command
        jobs.append(Job(tool, name, command, LONG, environment=environment))
    return jobs


def _toolkit_program(name: str) -> str:
    """From the path, or else from where the build looks for nvcc."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return shutil.which(name) or shutil.which(name, path=f"{home}/bin") or name


def real_data() -> Path | None:
    """The user's data folder, if it holds Omniglot. Nothing is downloaded."""
    folder = os.environ.get("FASTVRF_DATA")
    return Path(folder).resolve() if folder and Path(folder, "omniglot").is_dir() else None


def _training(setting: Setting) -> list[Job]:
    data = str(real_data() or setting.scratch / "data")
    cores = 2 if setting.real else 1
    environment = {"FASTVRF_DATA": data, "OMP_NUM_THREADS": str(cores)}

    def job(name: str, module: str, arguments: list[str], *needs: str) -> Job:
        command = [PYTHON, "-m", f"tests.gpu.{module}", *arguments]
        return Job("training", name, command, LONG, cores, needs, environment)

    def learn(name: str, steps: int, recipe: str) -> Job:
        sines = recipe.startswith("sine")
        arguments = [f"{setting.scratch}/{name}", *recipe.split()]
        if setting.real:
            arguments += ["--steps", str(steps), "--device", "cuda"]
        else:
            arguments = [word for word in arguments if word != "--graph"]
            # Sines are cheap, and after 60 steps their error is still a matter of rounding.
            arguments += ["--steps", "200" if sines else "60", "--episodes=20", "--device=cpu"]
        return job(name, "learning", arguments, *([] if sines else ["training/data"]))

    features = "--bases 512 --context cell"
    # With 19 queries they take the float16 pairs, while the support stays in TF32.
    episodes = "--episodes 200 --queries 19" if setting.real else "--episodes 1 --queries 2"
    agreement = [f"{setting.scratch}/omniglot", *episodes.split()]
    return [
        job("data", "characters", [data] if real_data() else [data, "--synthetic"]),
        learn("sine", 500, f"sine {features} --tasks 16"),
        learn("sine-graph", 500, "sine --graph"),
        learn("omniglot", 500, f"omniglot {features} --way 20"),
        learn("omniglot-graph-bf16", 500, f"omniglot {features} --way 20 --graph --bf16"),
        learn("dkt", 300, "omniglot --method dkt --backbone conv4 --way 20"),
        job("agreement", "agreement", agreement, "training/omniglot"),
    ]


def _bench(setting: Setting) -> Job:
    command = [PYTHON, "-m", "bench", "--out", f"{setting.out}/bench.json"]
    command += ["--parts", "jobs", "covariances", "--seconds", "50", "--turns", "3", "--device"]
    command += ["cuda", "-k", " or ".join(CELLS)] if setting.real else ["cpu", "--smoke"]
    return Job("bench", "cells", command, LONG, cores=setting.processes)

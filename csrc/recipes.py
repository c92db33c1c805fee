"""What each native module is compiled from, and with which flags."""

import os
import re
import sys
import sysconfig
from pathlib import Path

from csrc.toolchain import BuildError, Step, architecture_flags, find_cxx, find_nvcc, flags_from

SOURCES = Path(__file__).resolve().parent
HOST_FLAGS = ["-std=c++20", "-O3", "-fPIC", "-fvisibility=hidden"]
# Unaligned, a short loop's speed changes by a seventh with the size of the code before it.
KERNEL_FLAGS = ["-ffp-contract=fast", "-fno-math-errno", "-falign-loops=32"]
NVCC_FLAGS = ["-std=c++20", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden"]
INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"],
}


def cpu() -> list[Step]:
    cxx = find_cxx()
    compiler = [*cxx, *HOST_FLAGS, *KERNEL_FLAGS, *flags_from("CXXFLAGS")]
    # Of several copies of an inline function the linker keeps the first, which must run anywhere.
    steps = [Step("module.o", [str(SOURCES / "cpu/module.cpp")], compiler + _binding_flags())]
    for name, flags in INSTRUCTION_SETS.items():
        if name == "baseline" or sysconfig.get_platform().endswith("x86_64"):
            command = [*compiler, f"-DFASTVRF_ISA={name}", *flags]
            steps.append(Step(f"{name}.o", [str(SOURCES / "cpu/kernels.cpp")], command))
    kind = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
    return _linked(steps, [*cxx, *kind, *flags_from("LDFLAGS")])


def cuda() -> list[Step]:
    nvcc = find_nvcc()
    host = [*find_cxx(), *HOST_FLAGS, *flags_from("CXXFLAGS"), *_binding_flags()]
    threads = f"--threads={os.environ.get('MAX_JOBS') or 0}"
    device = [nvcc, *NVCC_FLAGS, threads, *architecture_flags(nvcc)]
    steps = [Step("module.o", [str(SOURCES / "cuda/module.cpp")], host)]
    for source in sorted(SOURCES.glob("cuda/*.cu")):
        steps.append(Step(f"{source.stem}.o", [str(source)], device))
    # The static runtime needs only a driver, and stays private so that it cannot meet torch's.
    return _linked(steps, [nvcc, "-shared", "--cudart=static", "-Xlinker=--exclude-libs,ALL"])


RECIPES = {"cpu": cpu, "cuda": cuda}


def _linked(steps: list[Step], linker: list[str]) -> list[Step]:
    return [*steps, Step("module.so", [step.output for step in steps], linker)]


def _binding_flags() -> list[str]:
    """The headers of a ``module.cpp``, and the version by which a stale module is found."""
    source = (SOURCES.parent / "fastvrf/__init__.py").read_text()
    [version] = re.findall(r'^__version__ = "(.+?)"', source, re.MULTILINE)
    return [*_python_headers(), f'-DFASTVRF_VERSION="{version}"']


def _python_headers() -> list[str]:
    try:
        import pybind11
    except ImportError:
        raise BuildError("pybind11 is not installed") from None
    return ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]

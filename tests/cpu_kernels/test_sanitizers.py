"""The kernels under ASan and UBSan, at every vector width whatever the processor has."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cpu_kernels.conftest import MODULE

pybind11 = pytest.importorskip("pybind11")
pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("g++"),
    reason="needs g++ on x86-64 Linux",
)

ROOT = Path(__file__).parents[2]
COMPILER = ["g++", "-std=c++20", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"]
SANITIZE = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]


def compile_kernels(folder, name, flags):
    output = folder / f"{name}.o"
    source = ROOT / "csrc/cpu/kernels.cpp"
    subprocess.run(
        [*COMPILER, *flags, f"-DFASTVRF_ISA={name}", "-c", source, "-o", output], check=True
    )
    return output


def sanitized_module(folder):
    """An instruction set that the processor lacks is built at its width from one that it has."""
    has = {kernels.name for kernels in MODULE.instruction_sets}
    avx2 = AVX2 if "avx2" in has else []
    sets = {
        "baseline": [],
        "avx2": [*avx2, "-DFASTVRF_VECTOR_BYTES=32"],
        "avx512": [*(AVX512 if "avx512" in has else avx2), "-DFASTVRF_VECTOR_BYTES=64"],
    }
    objects = [compile_kernels(folder, name, SANITIZE + flags) for name, flags in sets.items()]
    includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    bindings = [*includes, "-c", ROOT / "csrc/cpu/module.cpp", "-o", folder / "module.o"]
    subprocess.run([*COMPILER, *bindings], check=True)
    link = ["-shared", folder / "module.o", *objects, "-o", folder / "_cpu.so"]
    subprocess.run([*COMPILER, *SANITIZE, *link], check=True)
    return folder / "_cpu.so"


def run_sanitized(*arguments):
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")  # the second, for ASan to see exceptions
    ]
    settings = {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0"}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-P", *arguments]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


# A tensor that claims one more row than it has: only a sanitizer can notice.
OVERRUN = """
import sys, torch
sys.path.insert(0, sys.argv[1])
import _cpu
class Liar(torch.Tensor):
    shape = (1, 17, 16)
a = torch.ones(1, 16, 16).as_subclass(Liar)
_cpu.instruction_sets[0].inner(1, a, None, torch.empty(1, 17, 17), 1)
"""


@pytest.mark.full
def test_no_kernel_leaves_its_memory_and_an_overrun_would_be_caught(tmp_path):
    module = sanitized_module(tmp_path)
    clean = run_sanitized("-m", "tests.cpu_kernels.workout", module)
    assert clean.returncode == 0, clean.stderr[-4000:]
    assert clean.stdout.split()[:3] == ["64", "32", "16"]
    assert "heap-buffer-overflow" in run_sanitized("-c", OVERRUN, tmp_path).stderr


@pytest.mark.full
def test_an_instruction_set_shares_no_code_with_the_others(tmp_path):
    """The linker keeps one copy of a shared function, which another processor could not run."""
    kernels = compile_kernels(tmp_path, "avx512", ["-O2", *AVX512])
    symbols = subprocess.check_output(["nm", "-C", "-g", "--defined-only", kernels], text=True)
    assert [line for line in symbols.splitlines() if line.split()[1] in "TW"] == []

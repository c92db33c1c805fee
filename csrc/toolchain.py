"""Finds the compilers, and runs a list of build steps through ninja."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

DEFAULT_ARCHITECTURES = ("80", "90", "100", "120")  # code for 8.0 also runs on 8.6 and 8.9


class BuildError(Exception):
    """Why a module cannot be built, in one line."""


class Step(NamedTuple):
    """Runs ``command inputs -o output``. A recipe is a list of steps that ends with its link."""

    output: str
    inputs: list[str]
    command: list[str]


def flags_from(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def find_cxx() -> list[str]:
    """``CXX``, or else the compiler that built Python, or else ``c++``."""
    configured = shlex.split(sysconfig.get_config_var("CXX") or "c++")[:1]
    candidates = [flags_from("CXX")] if flags_from("CXX") else [configured, ["c++"]]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    raise BuildError(f"no C++ compiler was found (looked for {candidates[0][0]})")


def find_nvcc() -> str:
    """The nvcc of ``CUDA_HOME`` if that is set, or else of the path or the usual folder."""
    home = os.environ.get("CUDA_HOME")
    candidates = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    for candidate in candidates:
        if found := shutil.which(candidate):
            return found
    raise BuildError(f"nvcc was not found (looked for {' and '.join(candidates)})")


def find_ninja() -> str:
    if found := shutil.which("ninja") or shutil.which("ninja", path=sysconfig.get_path("scripts")):
        return found
    raise BuildError("ninja was not found")


def architecture_flags(nvcc: str) -> list[str]:
    """``-gencode`` flags for ``TORCH_CUDA_ARCH_LIST``, or for the defaults that nvcc knows."""
    codes = []
    for entry in os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if not match:
            raise BuildError(f"TORCH_CUDA_ARCH_LIST holds {entry!r}; write it as 9.0 or 9.0+PTX")
        codes += [(match[1] + match[2], kind) for kind in ["sm", "compute"][: 2 if match[3] else 1]]
    if not codes:
        known = subprocess.run([nvcc, "--list-gpu-code"], text=True, capture_output=True).stdout
        codes = [(arch, "sm") for arch in DEFAULT_ARCHITECTURES if f"sm_{arch}" in known.split()]
        # The oldest PTX, since a driver can compile it for every later card.
        codes.append((DEFAULT_ARCHITECTURES[0], "compute"))
    return [f"-gencode=arch=compute_{arch},code={kind}_{arch}" for arch, kind in codes]


def run_ninja(steps: list[Step], folder: Path) -> Path:
    """Bring the steps' outputs in ``folder`` up to date, and return the last of them."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text(_RULES + "".join(map(_statement, steps)))
    jobs = ["-j", os.environ["MAX_JOBS"]] if os.environ.get("MAX_JOBS") else []
    result = subprocess.run(
        [find_ninja(), *jobs], cwd=folder, text=True, errors="replace", capture_output=True
    )
    log = result.stdout + result.stderr
    sys.stdout.write(log)
    if result.returncode:
        errors = re.findall(r"^.*\b(?:error|fatal)\s*:.*$", log, re.MULTILINE)
        first = errors[0] if errors else log.strip().rpartition("\n")[2]
        raise BuildError(f"compilation failed: {first.strip()}")
    return folder / steps[-1].output


_RULES = """\
rule compile
  command = $tool -MD -MF $out.d -c $in -o $out
  description = compile $out
  depfile = $out.d
  deps = gcc
rule link
  command = $tool $in -o $out
  description = link $out
"""


def _statement(step: Step) -> str:
    rule = "compile" if step.output.endswith(".o") else "link"
    inputs = " ".join(re.sub(r"([$ :])", r"$\1", path) for path in step.inputs)
    tool = shlex.join(step.command).replace("$", "$$")
    return f"build {step.output}: {rule} {inputs}\n  tool = {tool}\n"

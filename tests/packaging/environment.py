"""A new virtual environment that borrows this one's packages, but not its fastvrf."""

import os
import re
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

BUILD_VARIABLES = ("FASTVRF_BUILD_CPU", "FASTVRF_BUILD_CUDA", "TORCH_CUDA_ARCH_LIST", "PYTHONPATH")
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command: str | Path, cwd: Path, succeeds: bool = True, **variables: str) -> str:
    """The output of a command that sees none of the caller's build settings."""
    environment = {key: value for key, value in os.environ.items() if key not in BUILD_VARIABLES}
    environment["PATH"] += os.pathsep + sysconfig.get_path("scripts")  # for ninja
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, text=True, capture_output=True
    )
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout + result.stderr


class Environment:
    def __init__(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        # Links, and no path entry, so that a fastvrf installed here stays out of sight.
        for borrowed in site.getsitepackages():
            for entry in Path(borrowed).glob("*"):
                link = self.packages / entry.name
                if not (re.search(r"fastvrf|__pycache__|\.pth$", entry.name) or link.exists()):
                    link.symlink_to(entry)

    def install(self, *arguments: str | Path, succeeds: bool = True, **variables: str) -> str:
        command = ["-m", "pip", "install", *OFFLINE, *arguments]
        return self.run("python", *command, succeeds=succeeds, **variables)

    def run(
        self, program: str, *arguments: str | Path, succeeds: bool = True, **variables: str
    ) -> str:
        """Runs one of its programs, away from any checkout."""
        command = [self.folder / "bin" / program, *arguments]
        return run(*command, cwd=self.folder, succeeds=succeeds, **variables)


def build_in_place(project: Path, succeeds: bool = True, **variables: str) -> str:
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    return run(*command, cwd=project, succeeds=succeeds, **variables)

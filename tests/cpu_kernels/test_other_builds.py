"""The kernels as clang builds them, and as they are built for aarch64, which runs under qemu."""

import os
import platform
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from csrc import recipes
from csrc.toolchain import run_ninja
from tests.cpu_kernels.conftest import MODULE

HERE = Path(__file__).parent
ARM = "aarch64-linux-gnu-g++"
pytestmark = pytest.mark.full


def needs(*programs):
    present = all(map(shutil.which, programs)) and platform.machine() == "x86_64"
    return pytest.mark.skipif(not present, reason=f"needs {' and '.join(programs)} on x86-64")


def workout(module, *options, **settings):
    """The vector widths that passed, and the OpenMP runtimes that the process then held."""
    command = [sys.executable, "-m", "tests.cpu_kernels.workout", module, *options]
    *widths, runtimes = subprocess.check_output(command, text=True, **settings).splitlines()
    return list(map(int, widths)), runtimes.split()


@needs("clang++")
def test_clangs_build_is_right_and_loads_no_second_openmp(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "clang++")
    monkeypatch.setenv("CXXFLAGS", "-Werror")
    widths, runtimes = workout(run_ninja(recipes.cpu(), tmp_path))
    assert widths == [kernels.vector_bytes for kernels in MODULE.instruction_sets]
    assert [Path(path).parts[-3] for path in runtimes] == ["torch"]


@needs(ARM, "qemu-aarch64")
def test_the_aarch64_kernels_are_right(tmp_path, monkeypatch):
    """The module's bindings are only compiled for it. Here they run, and send on each call."""
    bindings = recipes.cpu()[0]
    monkeypatch.setenv("CXX", ARM)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "linux-aarch64")
    run_ninja(recipes.cpu(), tmp_path / "arm")
    flags = [*recipes.HOST_FLAGS, f"-I{recipes.SOURCES}/cpu"]
    server = [HERE / "remote/server.cpp", tmp_path / "arm/baseline.o", "-o", tmp_path / "server"]
    subprocess.run([ARM, *flags, "-static", *server], check=True)
    client = [*bindings.inputs, HERE / "remote/client.cpp", "-o", tmp_path / "client.so"]
    subprocess.run([*bindings.command, *flags, "-shared", *client], check=True)

    ours, theirs = socket.socketpair()
    with subprocess.Popen(["qemu-aarch64", tmp_path / "server"], stdin=theirs), ours:
        theirs.close()
        variables = os.environ | {"KERNEL_SOCKET": str(ours.fileno())}
        module = tmp_path / "client.so"
        assert workout(module, "--one", env=variables, pass_fds=[ours.fileno()])[0] == [16]

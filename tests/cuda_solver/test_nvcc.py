"""nvcc compiles every kernel for every card, without warnings and within that card's resources."""

import re
import shutil

import pytest

from tests.cuda_solver import build
from tests.cuda_solver.host import SHARED_KIB, host_solver, kernel_of
from tests.cuda_solver.problems import DTYPES, workout

MAX_STACK_BYTES = 64
REGISTERS_PER_BLOCK = 65_536

CARDS = [
    pytest.param(architecture, marks=[] if architecture == 90 else [pytest.mark.full])
    for architecture in SHARED_KIB
]
REPORT = re.compile(
    r"Function properties for (\w+)\s+(\d+) bytes stack frame.*\n.*Used (\d+) registers(.*)"
)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the path")
@pytest.mark.parametrize("architecture", CARDS)
def test_resources(architecture: int) -> None:
    command = ["nvcc", "-std=c++20", "-O3", "-Werror=all-warnings", "-Xptxas=-v", "-cubin"]
    command += [f"-arch=sm_{architecture}", str(build.SOURCES / "solver.cu")]
    log = build.cached(command, sorted(build.SOURCES.iterdir()), ".cubin").with_suffix(".log")
    registers = {}
    for symbol, stack, used, rest in REPORT.findall(log.read_text()):
        assert int(stack) <= MAX_STACK_BYTES, symbol
        assert "smem" not in rest, symbol  # the opt-in leaves no room for static shared memory
        registers[kernel_of(symbol)] = int(used)
    assert set(registers) == {
        (name, dtype) for name in build.declared_kernels() for dtype in DTYPES
    }

    solver = host_solver(architecture)
    with solver.recording() as launches:
        for system in [system for dtype in DTYPES for system in workout(solver, dtype)]:
            solver.substitute(solver.solve(*system, keep_factor=True).factor, system.y)
    for launch in launches:
        assert launch.shared_bytes <= SHARED_KIB[architecture] * 1024, launch
        assert registers[launch.kernel, launch.dtype] * launch.threads <= REGISTERS_PER_BLOCK, (
            launch
        )

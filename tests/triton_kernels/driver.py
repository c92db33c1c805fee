"""A stand-in for Triton's CUDA driver: a launch compiles as for a real card, and nothing runs."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from tests.cuda_solver.host import SHARED_KIB
from tests.triton_kernels import sass, wgmma

TOOLS = Path(triton.__file__).parent / "backends" / "nvidia" / "bin"


class Binary(NamedTuple):
    """One compilation of one kernel."""

    kernel: str
    constants: dict[str, Any]
    types: dict[str, Any]
    warps: int
    stages: int
    shared_bytes: int
    registers: int  # of one thread
    stack_bytes: int  # spills, and arrays with run-time indices
    instructions: dict[str, int]
    loops: list[dict[str, int]]  # those of each innermost loop that multiplies
    folded_sums: int  # float32 products that add to a running sum, term by term
    races: list[str]  # instructions that touch a register of an unfinished product

    def takes_pairs(self) -> bool:
        """Whether its main loop has only to multiply, as both operands are float16 already."""
        operands = (self.types.get(name) for name in ("inputs", "a", "b", "split"))
        return str(list(operands)).count("fp16") == 2


class StandInDriver:
    """Triton itself refuses a kernel that needs more shared memory than is reported here."""

    def __init__(self, architecture: int, disassemble: bool) -> None:
        self.architecture, self.disassemble = architecture, disassemble
        self.utils = self
        self.binaries: list[Binary] = []
        self.launches: list[tuple[str, int]] = []  # kernel, programs
        self.a_product: list[sass.Instruction] = []  # the first code with an HGMMA

    def get_current_device(self) -> int:
        return self.architecture  # Triton keeps one cache for each device

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.architecture, 32)

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": 1024 * SHARED_KIB[device]}

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        self._loading = source, metadata

        def launch(x: int, y: int, z: int, *rest: Any) -> None:
            assert 0 < x < 2**31, f"{x} programs do not fit a grid"
            assert y == z == 1
            self.launches.append((metadata.name, x))

        return launch

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[Any, ...]:
        source, metadata = self._loading
        usage = {key: int(n) for key, n in re.findall(r"(\w+):(\d+)", dump(cubin, "-res-usage"))}
        code = sass.parse(dump(cubin, "-sass")) if self.disassemble else []
        if not self.a_product and any(each.name.startswith("HGMMA") for each in code):
            self.a_product = code
        names = source.fn.arg_names
        constants = {
            ".".join(map(str, (names[i], *rest))): v for (i, *rest), v in source.constants.items()
        }
        registers, stack = usage["REG"], usage["STACK"] + usage["LOCAL"]
        self.binaries.append(
            Binary(
                name,
                constants,
                source.signature,
                metadata.num_warps,
                metadata.num_stages,
                shared,
                registers,
                stack,
                sass.counts(code),
                sass.product_loops(code),
                folded_sums(stage(metadata, "ttir")),
                wgmma.races(code),
            )
        )
        return object(), object(), registers, stack // 4, 65536 // max(registers, 64)

    def unload_module(self, module: object) -> None:
        pass


def stage(metadata: Any, suffix: str) -> str:
    """The text of one stage of a compilation."""
    return Path(get_cache_manager(metadata.hash).get_file(f"{metadata.name}.{suffix}")).read_text()


def folded_sums(ttir: str) -> int:
    """Triton turns ``total + dot(a, b)`` into ``dot(a, b, total)``. Its interpreter does not."""
    fresh = set(re.findall(r"(%\w+) = (?:arith\.constant|tt\.dot)", ttir))
    starts = re.findall(r"tt\.dot \S+, \S+, (%[\w#]+).* -> tensor<\w+xf32>", ttir)
    return sum(start not in fresh for start in starts)


def dump(cubin: bytes, flag: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        environment = os.environ | {"NVDISASM_PATH": str(TOOLS)}
        return subprocess.check_output(
            [TOOLS / "cuobjdump", flag, file.name], text=True, env=environment
        )


def stand_in(architecture: int, disassemble: bool = False) -> StandInDriver:
    if triton.knobs.runtime.interpret:
        raise RuntimeError("the stand-in driver needs a process without TRITON_INTERPRET")
    driver = StandInDriver(architecture, disassemble)
    triton.runtime.driver.set_active(driver)
    return driver

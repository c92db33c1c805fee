"""Put every kernel through Triton's own C launcher, and print what reaches a stand-in libcuda.

    python -m tests.triton_kernels.launching SCRATCH_FOLDER

The launcher and the compiler each flatten the nested tuples for themselves, and must agree.
"""

import ctypes
import json
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from triton.backends.nvidia import driver as nvidia

from csrc.toolchain import find_cxx
from fastvrf.backends.cuda import features as cuda_features
from tests.triton_kernels.compiling import run
from tests.triton_kernels.driver import stage, stand_in
from tests.triton_kernels.problems import Sizes, features, problem, run_hadamard
from tests.triton_kernels.simulated import PROCESSORS, ImaginaryBackend
from tests.triton_kernels.test_layouts import far_apart

STREAM = 0x7F12_3456_7890
CONFIG = struct.Struct("7IP")  # of CUlaunchConfig: grid, block, shared bytes and stream
FORMATS = {"u32": "i", "b32": "i", "u64": "q", "b64": "q", "f64": "q"}  # of PTX's parameters


def load_libcuda(folder: Path) -> ctypes.CDLL:
    """Every function that ``libcuda.cpp`` lacks succeeds and does nothing."""
    source, library = Path(__file__).with_name("libcuda.cpp").read_text(), folder / "libcuda.so.1"
    called = Path(nvidia.__file__).with_suffix(".c").read_text()
    names = set(re.findall(r"\b(cu[A-Z]\w+)\(", called)) - set(re.findall(r"\w+", source))
    for name in sorted(names):  # cuda.h renames some of them
        source += "".join(f'extern "C" int {name}{v}() {{ return 0; }}\n' for v in ("", "_v2"))
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, "-x", "c++", "-"]
    subprocess.run([*find_cxx(), *flags], input=source, text=True, check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def flat(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for item in value:
            yield from flat(item)
    elif isinstance(value, float):
        yield from struct.unpack("q", struct.pack("d", value))
    else:
        yield value.data_ptr() if isinstance(value, torch.Tensor) else value


def read(address: int, layout: struct.Struct) -> tuple[int, ...]:
    return layout.unpack(ctypes.string_at(address, layout.size))


def main(folder: Path) -> list[dict[str, Any]]:
    library, launches, declared = load_libcuda(folder), [], []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
    def on_launch(config: int, parameters: Any) -> None:
        values = [read(parameters[index], layout)[0] for index, layout in enumerate(declared)]
        launches[-1]["received"] = [*read(config, CONFIG), *values]

    def launcher_cls(source: Any, metadata: Any) -> Any:
        real = nvidia.CudaLauncher(source, metadata)
        entry = re.search(r"\.entry \w+\((.*?)\)", stage(metadata, "ptx"), re.DOTALL)[1]
        layouts = [struct.Struct(FORMATS[kind]) for kind in re.findall(r"\.param \.(\w+)", entry)]

        def launch(programs: int, *rest: Any) -> None:
            pairs = zip(source.fn.params, rest[-len(source.fn.params) :], strict=True)
            values = tuple(value for parameter, value in pairs if not parameter.is_constexpr)
            config = programs, 1, 1, 32 * metadata.num_warps, 1, 1, metadata.shared, STREAM
            given = [*config, *flat(values), 0, 0]  # Triton adds two addresses of scratch memory
            launches.append({"kernel": metadata.name, "given": given})
            declared[:] = layouts
            real(programs, *rest)

        return launch

    ctypes.c_void_p.in_dll(library, "on_launch").value = ctypes.cast(
        on_launch, ctypes.c_void_p
    ).value
    driver = stand_in(90)
    driver.utils, driver.launcher_cls = nvidia.CudaUtils(), launcher_cls
    driver.get_current_stream = lambda device=None: STREAM
    backend, t = ImaginaryBackend(90, PROCESSORS[90]), problem(Sizes(2, 7, 101, 260, 5))
    run(backend, t, "full")
    cuda_features.LITTLE_WORK = 0  # so that a small problem reaches the pairs
    run(backend, problem(Sizes(1, 130, 101, 260, 5)), "full")
    run(backend, problem(Sizes(1, 3, 2, 2, 1)), "full")
    run_hadamard(backend, t)
    far = far_apart(t["x"][..., :100], 1)  # a 64-bit stride among 32-bit ones
    features(backend, problem(Sizes(2, 7, 100, 260, 5)) | {"x": far}).dense()
    return launches


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]))))

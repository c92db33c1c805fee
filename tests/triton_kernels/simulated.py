"""The real CUDA backend on CPU tensors, so that only the launch itself differs from a GPU's."""

import ctypes
import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from fastvrf._triton.tiles import Card
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda.self_test.results import SelfTestResults
from tests.cuda_solver.host import host_solver
from tests.triton_kernels.interpreter import harden

PROCESSORS = {80: 108, 86: 82, 89: 128, 90: 132, 100: 148, 120: 170}


class Credulous(SelfTestResults):
    """Takes every kernel for right."""

    def __init__(self) -> None:
        super().__init__(Path("no results"))

    def untested(self, traits: Collection[str]) -> set[str]:
        return set()


class ImaginaryBackend(CudaBackend):
    """Every pass is a replay, and only a ``checked`` one pays for the check at first use."""

    device_type = "cpu"
    calls_before_recording = 0

    def __init__(self, architecture: int, processors: int, checked: bool = False) -> None:
        super().__init__()
        self.solver = host_solver(architecture)
        self._card = Card(f"Imaginary sm_{architecture}", architecture, processors)
        self._credulous = None if checked else Credulous()
        self.in_capture = False

    def unavailable(self, device: torch.device | None = None) -> None:
        return None

    def card(self, device: torch.device) -> Card:
        return self._card

    def self_test_results(self, device: torch.device, precision: str = "full") -> SelfTestResults:
        return self._credulous or super().self_test_results(device, precision)

    def capturing(self, device: torch.device) -> bool:
        return self.in_capture

    def synchronize(self, device: torch.device) -> None:
        pass


def simulated_backend(
    architecture: int = 90, processors: int = 8, checked: bool = False
) -> CudaBackend:
    """Runs in the hardened interpreter. Few processors let small tests reach unsplit sums too."""
    harden()
    return ImaginaryBackend(architecture, processors, checked)


class Pointer(NamedTuple):
    """The elements that a kernel may touch through one of its addresses."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int

    def nbytes(self) -> int:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize


class InterpretedBinary:
    """Stands for a compiled kernel: it takes bare addresses, and interprets the kernel on them."""

    function = packed_metadata = None

    def __init__(self, kernel: Any, *arguments: Any, grid: tuple[int], **options: Any) -> None:
        named = {name: value for name, value in options.items() if name in kernel.arg_names}
        values = kernel.signature.bind(*arguments, **named)
        values.apply_defaults()
        self.kernel, self.model = kernel, _pointers(values.args)

    def run(self, programs: int, *rest: Any) -> None:
        values, found = rest[8:], []
        _rebuilt(self.model, values, lambda *pair: found.append(pair))
        tensors = iter(_tensors_at(found))
        self.kernel[(programs,)](*_rebuilt(self.model, values, lambda *pair: next(tensors)))


def _like(model: tuple, items: Any) -> tuple:
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)


def _pointers(value: Any) -> Any:
    if isinstance(value, Tensor):
        return Pointer(value.dtype, tuple(value.shape), value.stride(), value.data_ptr() % 16)
    return _like(value, map(_pointers, value)) if isinstance(value, tuple) else value


def _rebuilt(model: Any, value: Any, tensor: Any) -> Any:
    if isinstance(model, Pointer):
        assert value % 16 == model.misalignment, "the binary was compiled for another alignment"
        return tensor(value, model)
    if isinstance(model, tuple):
        return _like(model, [_rebuilt(*pair, tensor) for pair in zip(model, value, strict=True)])
    return value


def _tensors_at(pointers: list[tuple[int, Pointer]]) -> list[Tensor]:
    """Those that overlap share a storage, so that a race between two arguments is seen."""
    spans: list[list[int]] = []
    for start, stop in sorted((at, at + pointer.nbytes()) for at, pointer in pointers):
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], stop)
        else:
            spans.append([start, stop])
    memory = {start: (ctypes.c_char * (stop - start)).from_address(start) for start, stop in spans}
    tensors = []
    for address, (dtype, shape, strides, _) in pointers:
        start = max(start for start in memory if start <= address)
        whole = torch.frombuffer(memory[start], dtype=dtype)
        tensors.append(whole.as_strided(shape, strides, (address - start) // dtype.itemsize))
    return tensors


@functools.cache
def _compilable(kernel: InterpretedFunction) -> JITFunction:
    return JITFunction(kernel.fn, **kernel.kwargs)


# What a launch asks of a kernel, and an interpreted one lacks.
InterpretedFunction.signature = property(lambda kernel: _compilable(kernel).signature)
InterpretedFunction.params = property(lambda kernel: _compilable(kernel).params)
InterpretedFunction.warmup = lambda kernel, *a, **named: InterpretedBinary(kernel, *a, **named)

"""The one way in which a Triton kernel is launched."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.backends.compiler import BaseBackend
from triton.backends.nvidia.driver import CudaLauncher
from triton.runtime.jit import create_function_from_signature

from fastvrf._triton.watch import STREAM, Prepared, submit

# Both are as large as Triton's own tables of kernels and of binaries.
_BINDERS: dict[Any, Callable[..., Any]] = {}
_NAMES: dict[tuple[Any, ...], str] = {}


def launch(kernel: Any, programs: int, result: Tensor, *arguments: Any, **options: Any) -> None:
    """Run a kernel on the device of its ``result``, in that device's current stream."""
    options["enable_fp_fusion"] = False  # so a kernel rounds as written, whichever the Triton
    submit(TritonLaunch(kernel, programs, result, arguments, options))


class TritonLaunch(NamedTuple):
    kernel: Any
    programs: int  # all on axis 0, the only one that may exceed 65,535
    result: Tensor
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def run(self) -> None:
        with torch.cuda.device_of(self.result):
            self.kernel[(self.programs,)](*self.arguments, **self.options)

    def traits(self) -> list[str]:
        """The binary, its branches, and each count that is over 1: of steps, parts or tiles."""
        values, kinds, options = self._bind()
        key = self.kernel.fn, *kinds, *options.items()
        if key not in _NAMES:
            digest = hashlib.sha256(repr(key[1:]).encode()).hexdigest()
            _NAMES[key] = f"{self.kernel.fn.__name__} {digest[:16]}"
        binary = _NAMES[key]
        given = [
            (name, value)
            for (name, value), kind in zip(values.items(), kinds, strict=True)
            if kind[0] != "constexpr"
        ]
        counts = [name for name, value in given if type(value) is int and value > 1]
        branches = " ".join(["without", *_left_out(given)])
        return [binary, *(f"{binary} {path}" for path in (branches, *counts))]

    def prepare(self) -> Prepared:
        with torch.cuda.device_of(self.result):
            binary = self.kernel.warmup(*self.arguments, grid=(self.programs,), **self.options)
            launcher = binary.run  # loads the binary, which sets its `function`
        where = self.programs, 1, 1, STREAM, binary.function, binary.packed_metadata
        arguments = *where, None, None, None, *self._bind()[0].values()  # with no hooks
        return Prepared(*_unwrapped(launcher, arguments), binary)

    def _bind(self) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
        """Triton's own reading of the arguments, which compiles nothing.

        Gives their values by name, what a binary assumes of each, and the compiler's options.
        """
        kernel = self.kernel
        if kernel.fn not in _BINDERS:
            binder = create_function_from_signature(kernel.signature, kernel.params, BaseBackend)
            _BINDERS[kernel.fn] = binder
        return _BINDERS[kernel.fn](*self.arguments, **self.options)


def _left_out(arguments: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """What kernels branch on: the flags that are off, and the matrices that have no rows."""
    for name, value in arguments:
        if isinstance(count := getattr(value, "rows", value), int):
            yield from [name] * (count == 0)
        elif isinstance(value, tuple):
            yield from _left_out((f"{name}.{index}", each) for index, each in enumerate(value))


def _unwrapped(
    launcher: Any, arguments: tuple[Any, ...]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The launcher's C function, and what it would be handed, which differs between Tritons.

    The Python around it takes a third of a launch's time, to allocate what few kernels need.
    """
    if not isinstance(launcher, CudaLauncher):
        return launcher, arguments
    if launcher.global_scratch_size or launcher.profile_scratch_size:
        return launcher, arguments
    handed: list[Any] = []
    listener = copy.copy(launcher)
    listener.launch = lambda *values: handed.extend(values)
    listener(*arguments)
    return launcher.launch, tuple(handed)

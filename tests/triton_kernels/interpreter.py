"""Triton's interpreter, hardened: it checks every access, and rounds as a GPU does.

The stock one reads and writes anywhere, cannot see a race, gives zeros for a masked load without
``other``, multiplies in float32 whatever precision is named, and keeps float arguments in float64.
"""

import contextlib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import interpreter as stock

from tests.triton_kernels import numerics
from tests.triton_kernels.memory import Memory

Handle, Builder = stock.TensorHandle, stock.InterpreterBuilder
COMPILER_OPTIONS = {"num_warps", "num_stages", "maxnreg", "enable_fp_fusion", "sanitize_overflow"}
LOCK = threading.RLock()  # the interpreter works by patching triton.language, for all threads
NUMPY_TYPES: dict[str, np.dtype] = {}


class State:
    memory: Memory
    program: int
    launched: list[str] | None = None
    pick: Callable[[range], Any] = staticmethod(lambda programs: programs)


@contextlib.contextmanager
def recording() -> Iterator[list[str]]:
    """The names of the kernels that are launched inside."""
    State.launched = []
    try:
        yield State.launched
    finally:
        State.launched = None


def _touch(pointers: Any, mask: Any, write: bool) -> None:
    inside = np.broadcast_to(mask.data, pointers.data.shape).astype(bool, copy=False)
    State.memory.touch(pointers.data[inside], State.program, write)


def _load(original: Any, self: Any, pointers: Any, mask: Any, other: Any, *rest: Any) -> Any:
    _touch(pointers, mask, write=False)
    if other is None and (dtype := pointers.get_element_ty()).is_floating():  # undefined on a GPU
        other = Handle(np.full(pointers.data.shape, np.nan, stock._get_np_dtype(dtype)), dtype)
    return original(self, pointers, mask, other, *rest)


def _store(original: Any, self: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
    _touch(pointers, mask, write=True)
    return original(self, pointers, values, mask, *rest)


def _barrier(original: Any, self: Any) -> None:
    State.memory.barrier()


def _atomic(original: Any, *arguments: Any) -> None:
    raise NotImplementedError("an atomic makes the result depend on the order of the programs")


def _dot(original: Any, self: Any, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
    if a.dtype == tl.float16:
        convert, step = np.asarray, 16
    elif a.dtype == tl.float32 and precision.name == "TF32":
        convert, step = numerics.to_tf32, 8
    elif precision.name == "IEEE":
        return original(self, a, b, total, precision, *rest)
    else:
        raise NotImplementedError(f"no model of a {precision.name} product of {a.dtype}")
    result = numerics.tensor_core(convert(a.data), convert(b.data), total.data, step)
    return Handle(result, tl.float32)


def _fma(original: Any, self: Any, x: Any, y: Any, z: Any) -> Any:
    return Handle(numerics.fma(x.data, y.data, z.data), z.dtype.scalar)


def _argument(value: Any, annotation: Any, tensors: list[Tensor]) -> Any:
    """A host value with the type that the compiler would give it."""
    if annotation is tl.constexpr:
        return value
    if isinstance(value, tuple):
        return type(value)(*(_argument(item, None, tensors) for item in value))
    if isinstance(value, Tensor):
        tensors.append(value)
        return stock._implicit_cvt(value)
    if isinstance(annotation, tl.dtype):
        dtype = annotation
    elif isinstance(value, float):
        dtype = tl.float32
    else:
        dtype = tl.int32 if abs(value) < 2**31 else tl.int64
    return tl.tensor(Handle(np.array([value], stock._get_np_dtype(dtype)), dtype), dtype)


def _run(
    original: Any, self: Any, *values: Any, grid: tuple[int], warmup: bool, **named: Any
) -> None:
    (programs,), signature, tensors = grid, inspect.signature(self.fn), []
    named = {name: value for name, value in named.items() if name not in COMPILER_OPTIONS}
    arguments = {
        name: _argument(value, signature.parameters[name].annotation, tensors)
        for name, value in signature.bind(*values, **named).arguments.items()
    }
    with LOCK, _language():
        if State.launched is not None:
            State.launched.append(self.fn.__name__)
        State.memory = Memory(tensors)
        stock.interpreter_builder.set_grid_dim(programs, 1, 1)
        for program in State.pick(range(programs)):
            State.program = program
            stock.interpreter_builder.set_grid_idx(program, 0, 0)
            self(**arguments)
        del State.memory


def _call(original: Any, self: Any, *values: Any, **named: Any) -> Any:
    return self.rewrite()(*values, **named)  # the original patches the language again: 1 ms a call


def _numpy_type(original: Any, dtype: Any) -> Any:
    if dtype.name not in NUMPY_TYPES:  # the original builds its table again for each operation
        NUMPY_TYPES[dtype.name] = original(dtype)
    return NUMPY_TYPES[dtype.name]


@contextlib.contextmanager
def _language() -> Iterator[None]:
    scopes = [stock._patch_lang(function) for function in (_run, tl.standard.cdiv.fn)]
    # Triton 3.6 converts with int(array), which NumPy 2.4 refuses.
    scopes[-1].set_attr(tl.tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))
    # Else a block of one zero is false, and `other=0` passes for no `other` at all.
    scopes[-1].set_attr(tl.tensor, "__bool__", lambda t: t.type.is_block() or bool(t.handle.data))
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")
            yield
    finally:
        for scope in reversed(scopes):
            scope.restore()


@functools.cache
def harden() -> None:
    """Replace parts of the interpreter, for the rest of the process."""
    if not triton.knobs.runtime.interpret:
        raise RuntimeError("set TRITON_INTERPRET=1 before Triton is imported")
    # Overflow checks cost time and assert nothing here; a wrapped offset is out of bounds anyway.
    object.__setattr__(stock.interpreter_builder.options, "sanitize_overflow", False)
    for owner, name, replacement in (
        (Builder, "create_masked_load", _load),
        (Builder, "create_masked_store", _store),
        (Builder, "create_atomic_rmw", _atomic),
        (Builder, "create_barrier", _barrier),
        (Builder, "create_dot", _dot),
        (Builder, "create_fma", _fma),
        (stock.InterpretedFunction, "run", _run),
        (stock.InterpretedFunction, "__call__", _call),
        (stock, "_get_np_dtype", _numpy_type),
    ):
        setattr(owner, name, _around(getattr(owner, name), replacement))


def _around(original: Any, replacement: Any) -> Any:
    return lambda *values, **named: replacement(original, *values, **named)

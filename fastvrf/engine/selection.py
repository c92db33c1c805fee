"""The table of backends, and which of them a call runs."""

import functools
import warnings
from operator import attrgetter

import torch

from fastvrf._torch_compat import assume_constant_result
from fastvrf.engine.passes import Executor

BACKENDS: dict[str, Executor] = {}  # ``fastvrf.backends`` fills it, in the order of preference
REFERENCE = "reference"  # is chosen as a backend is, but runs the operators' formulas
_WARNED: dict[str, object] = {}
_type_of = functools.cache(attrgetter("type"))  # a device makes that string anew each time


class Fault(str):
    """Why native code that should have run cannot, and the cure. Any other reason is a str."""


def select(name: str | None, device: torch.device) -> str:
    """The backend to run: the named one, or else the first native one that fits, or "torch"."""
    if name == REFERENCE or name == "torch":
        return name
    if name is None:
        return _default(device)
    if name not in BACKENDS:
        names = ", ".join(map(repr, [REFERENCE, *BACKENDS]))
        raise ValueError(f"backend is {name!r}; it must be None or one of {names}")
    backend = BACKENDS[name]
    fits = backend.device_type == _type_of(device)
    if reason := backend.unavailable(device if fits else None):
        raise RuntimeError(f"backend {name!r} cannot run: {reason}")
    if not fits:
        raise ValueError(
            f"backend {name!r} needs tensors on {backend.device_type}, but they are on {device}"
        )
    return name


assume_constant_result(select)


def can_run(name: str, device: torch.device) -> bool:
    """Whether the backend of this name can run on the device."""
    backend = BACKENDS[name]
    return backend.device_type in (_type_of(device), "any") and not backend.unavailable(device)


def workspace_on(device: torch.device) -> int:
    """The bytes of temporaries that a function of several operators may hold on the device."""
    return BACKENDS["cpu" if device.type == "cpu" else "cuda"].workspace


def least_workspace_on(device: torch.device) -> int:
    """The workspace of whichever backend for the device has the smallest."""
    return BACKENDS["cpu" if device.type == "cpu" else "torch"].workspace


def warn_of(reason: str, consequence: str) -> None:
    """Warn once in a process of each reason that is a ``Fault``."""
    if isinstance(reason, Fault):
        first = object()
        if _WARNED.setdefault(reason, first) is first:  # one step, so that one thread wins
            warnings.warn(f"{consequence}, because {reason}", RuntimeWarning, stacklevel=2)


def _default(device: torch.device) -> str:
    """The backend for a call that names none. Warns if a native one should have run."""
    kind = _type_of(device)
    for name, backend in BACKENDS.items():
        if backend.device_type == kind:
            reason = backend.unavailable(device)
            if reason is None:
                return name
            warn_of(reason, f"fastvrf runs without its faster {name} backend")
    # Meta tensors have no memory to bound, and the formulas export to a program that is all torch.
    return REFERENCE if kind == "meta" or torch.compiler.is_exporting() else "torch"

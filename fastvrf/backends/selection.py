"""The table of backends, and which of them a call runs."""

import torch

from fastvrf.backends import native
from fastvrf.backends.cpu import CpuBackend
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.interface import Backend
from fastvrf.backends.torch import TorchBackend

BACKENDS: dict[str, Backend] = {"cpu": CpuBackend(), "cuda": CudaBackend(), "torch": TorchBackend()}


def select(name: str | None, device: torch.device) -> str:
    """The backend to run: the named one, or else the first native one that fits, or "torch"."""
    if name == "reference" or name == "torch":
        return name
    if name is None:
        return _default(device)
    if name not in BACKENDS:
        names = ", ".join(map(repr, ["reference", *BACKENDS]))
        raise ValueError(f"backend is {name!r}; it must be None or one of {names}")
    backend = BACKENDS[name]
    fits = backend.device_type == device.type
    if reason := backend.unavailable(device if fits else None):
        raise RuntimeError(f"backend {name!r} cannot run: {reason}")
    if not fits:
        raise ValueError(
            f"backend {name!r} needs tensors on {backend.device_type}, but they are on {device}"
        )
    return name


def _default(device: torch.device) -> str:
    kind = device.type
    for name, backend in BACKENDS.items():
        if backend.device_type == kind:
            if (reason := backend.unavailable(device)) is None:
                return name
            native.warn_of(reason, f"fastvrf runs without its faster {name} backend")
    # Meta tensors have no memory to bound, and the formulas export to a program that is all torch.
    return "reference" if kind == "meta" or torch.compiler.is_exporting() else "torch"

"""What can run on this machine: each backend's devices, and the compiled modules."""

from collections.abc import Iterator

import torch

from fastvrf.backends import BACKENDS, native


def devices_of(backend: str) -> list[torch.device]:
    """List one device of each kind that the backend serves here."""
    if backend != "torch":
        return [torch.device(BACKENDS[backend].device_type)]
    devices = [torch.device("cpu")]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        devices.append(accelerator)
    return devices


def usable_backends(only: torch.device | None) -> Iterator[tuple[str, torch.device]]:
    """Yield each backend that can run with each of its devices, or with ``only`` that device."""
    for name, backend in BACKENDS.items():
        if backend.unavailable():
            continue
        for device in devices_of(name):
            if only is None or only.type == device.type:
                yield name, only or device


def module_faults() -> list[str]:
    """Load every compiled module, and list the faults of those that are there but do not load."""
    loaded = [native.load(name) for name in native.MODULES]
    return [outcome for outcome in loaded if isinstance(outcome, native.LoadFault)]

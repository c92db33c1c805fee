"""How much memory a call takes."""

import ctypes
import gc
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch

PEAK = Path("/proc/self/clear_refs")  # resets the high-water mark of resident memory


def warm_allocator() -> None:
    """Freeing one large block makes glibc reuse memory from then on, as in any long program.

    Otherwise the first rivals would pay for fresh pages on every call.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def peak_memory(run: Callable[[], object], device: str) -> int | None:
    """Bytes that one call adds at its peak, results included. On a CPU this needs Linux.

    There it is resident memory, so that what native code allocates for itself counts too.
    """
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    if device != "cpu" or platform.libc_ver()[0] != "glibc" or not os.access(PEAK, os.W_OK):
        return None
    ctypes.CDLL(None).malloc_trim(0)
    PEAK.write_text("5")
    before = _status("VmRSS")
    run()
    return max(0, _status("VmHWM") - before)


def _status(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)

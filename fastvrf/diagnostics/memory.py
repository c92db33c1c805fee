"""How much memory a call takes."""

import ctypes
import gc
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch

RESET = Path("/proc/self/clear_refs")  # writing 5 resets the high-water mark of resident memory


def warm_allocator() -> None:
    """Make glibc reuse freed memory, as it does in any long program, by freeing one large block.

    Otherwise whatever is timed first would pay for fresh pages on every call.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def peak_memory(run: Callable[[], object], device: str) -> int | None:
    """Return the bytes that one call adds at its peak, results included, or None if unknown.

    On a CPU this needs Linux, and is resident memory, so that native code's own counts too.
    """
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    if device != "cpu" or platform.libc_ver()[0] != "glibc" or not os.access(RESET, os.W_OK):
        return None
    ctypes.CDLL(None).malloc_trim(0)
    RESET.write_text("5")
    before = _status_bytes("VmRSS")
    run()
    return max(0, _status_bytes("VmHWM") - before)


def _status_bytes(field: str) -> int:
    """Read an amount of memory from the process's status."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)

"""Checksums of tensors and tasks. Runs store them, so the way they are made must never change."""

import re
import zlib
from typing import Any

import torch
from torch import Tensor

ROWS_PER_COPY = 256  # of a tensor, to the host


def checksum(*parts: Any) -> str:
    """Compute a CRC-32, in hexadecimal, of tensors' values and of other objects' ``repr``.

    Memory addresses are left out of a ``repr``, so that it is the same in every process.
    """
    crc = 0
    for part in parts:
        if isinstance(part, Tensor):
            for rows in torch.atleast_1d(part.detach()).split(ROWS_PER_COPY):
                values = rows.float() if rows.is_floating_point() else rows  # NumPy lacks bfloat16
                crc = zlib.crc32(values.cpu().numpy().tobytes(), crc)
        else:
            text = re.sub(r" at 0x\w+", "", repr(part))
            crc = zlib.crc32(text.encode(), crc)
    return f"{crc:08x}"


def tasks_checksum(tasks: Any) -> str:
    """Compute a checksum of a data set's class name and of all that decides the tasks it draws."""
    return checksum(type(tasks).__name__, *getattr(tasks, "_identity", ()))

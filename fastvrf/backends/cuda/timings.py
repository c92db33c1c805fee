"""The times that ``fastvrf tune`` took of a card's two backends, and which of them a pass uses."""

import functools
import json
import math
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fastvrf._files import write_atomically
from fastvrf.backends import native
from fastvrf.backends.cuda.kernels import CudaKernels
from fastvrf.backends.cuda.self_test.results import results_path

FORMAT = 1
GAIN = 0.9  # the torch backend must beat the timing noise
REACH = 5  # how far from its own sizes a timing holds: a distance, in doublings


class Timing(NamedTuple):
    """One pass of one operator, in float32."""

    operator: str
    backward: bool
    sizes: dict[str, int]  # by their letters in ``engine/shapes.py``
    cuda: float  # seconds
    torch: float

    def favors_torch(self) -> bool:
        """Whether the torch backend was faster by more than the timing noise."""
        return self.torch < GAIN * self.cuda

    def distance(self, sizes: Mapping[str, int]) -> float:
        """How far these sizes are from the timed ones, in doublings."""
        return math.hypot(*(math.log2(sizes.get(c, own) / own) for c, own in self.sizes.items()))


TimingTable = dict[tuple[str, bool], list[Timing]]  # by the operator, and whether backward


def torch_is_faster(
    table: TimingTable, operator: str, backward: bool, sizes: Mapping[str, int]
) -> bool:
    """Whether the nearest timing of this pass is near enough, and favors the torch backend."""
    timings = table.get((operator, backward), ())
    nearest = min(timings, key=lambda timing: timing.distance(sizes), default=None)
    return nearest is not None and nearest.favors_torch() and nearest.distance(sizes) <= REACH


def table_path(backend: CudaKernels, device: torch.device, precision: str) -> Path:
    """The file of the timings. Like the self-test's, it is for one card and set of kernels."""
    from fastvrf._triton import tiles

    card = backend.card(device)
    name = f"{results_path(card, native.load('cuda'), precision).stem}-timings.json"
    return tiles.table_path(card, precision).with_name(name)


def write(
    backend: CudaKernels, device: torch.device, precision: str, timings: Iterable[Timing]
) -> Path:
    """Renew these timings in the table, and put it to use in this process too."""
    before = [timing for each in read(backend, device, precision).values() for timing in each]
    latest = {
        (timing.operator, timing.backward, *sorted(timing.sizes.items())): timing
        for timing in (*before, *timings)
    }
    path = table_path(backend, device, precision)
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = {"format": FORMAT, "timings": [timing._asdict() for timing in latest.values()]}
    write_atomically(path, f"{json.dumps(stored, indent=1)}\n".encode())
    read.cache_clear()
    backend.forget_plans()
    return path


@functools.lru_cache(maxsize=64)
def read(backend: CudaKernels, device: torch.device, precision: str) -> TimingTable:
    """The stored timings; none if the file is missing, and with a warning if it is damaged."""
    path = table_path(backend, device, precision)
    table: TimingTable = {}
    try:
        stored = json.loads(path.read_text())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']}, not {FORMAT}")
        for timing in map(_checked, stored["timings"]):
            table.setdefault((timing.operator, timing.backward), []).append(timing)
        return table
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        warnings.warn(f"ignoring {path}: {error!r}; run `fastvrf tune` again", stacklevel=2)
    return {}


def _checked(fields: dict[str, Any]) -> Timing:
    """The timing with these stored fields, if their types and ranges are right."""
    timing = Timing(**fields)
    types = type(timing.operator), type(timing.backward), type(timing.sizes)
    if types != (str, bool, dict) or not all(
        0 < number < 2**63 for number in (*timing.sizes.values(), timing.cuda, timing.torch)
    ):
        raise ValueError(f"{timing} is not sound")
    return timing

"""Turn a recorded pass into one straight-line Python function of its inputs.

For a product and its sum, the function reads roughly:

    def replay(t0, t1):
        stream = current_stream(0)
        scratch = t0.new_empty(4096); base = scratch.data_ptr()
        a0 = t0.data_ptr(); a1 = t1.data_ptr()
        c0(16, 1, 1, stream, ..., (a0, 6400, 512), (a1, 6400, 512), (base + 0, 1024, 512))
        t3 = t0.new_empty((2, 5, 5)); a3 = t3.data_ptr()
        c1(2, 1, 1, stream, ..., (base + 0, 1024, 512), (a3, 400, 512))
        return [t3]
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastvrf._torch_compat import enter_device, leave_device
from fastvrf._triton.watch import STREAM, current_stream
from fastvrf.backends.cuda.recorder import Buffer, Place, Recording, Step

Replay = Callable[..., list[Tensor]]
ALIGNMENT = 512  # bytes, as of torch's own allocations


def compile_replay(recording: Recording, device: torch.device) -> Replay:
    """The function that repeats the recorded steps on other tensors of the same layouts."""
    writer = _Writer(recording, device)
    exec(compile(writer.source(), "<fastvrf replay>", "exec"), writer.names)
    return writer.names.pop("replay")


def pack(buffers: list[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Offsets in one allocation, and its size. Buffers share bytes only if no step has both."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for buffer in sorted(buffers, key=lambda buffer: -buffer.nbytes):
        start = 0
        size = math.ceil(buffer.nbytes / ALIGNMENT) * ALIGNMENT
        overlapping = (b for b in spans if b.first <= buffer.last and buffer.first <= b.last)
        for low, high in sorted(spans[other] for other in overlapping):
            if start + size <= low:
                break
            start = max(start, high)
        spans[buffer] = start, start + size
    size = max((high for _, high in spans.values()), default=0)
    return {buffer: low for buffer, (low, _) in spans.items()}, size


class _Writer:
    """Writes the source of a replay.

    Buffer i is the tensor ``ti`` at the address ``ai``, unless it lies in the scratch.
    """

    def __init__(self, recording: Recording, device: torch.device) -> None:
        self.recording = recording
        self.device = device
        self.names: dict[str, Any] = {  # the function's globals
            "current_stream": current_stream,
            "torch": torch,
            "enter_device": enter_device,
            "leave_device": leave_device,
            "binaries": recording.binaries,  # which stay loaded while the replay lives
        }
        self.lines: list[str] = []
        kept = {place.buffer for place in recording.results}
        self.offsets, self.size = pack(
            [b for b in recording.buffers if b.origin == "empty" and b not in kept]
        )
        every = dict.fromkeys([*(place.buffer for place in recording.inputs), *recording.buffers])
        self.numbers = {buffer: number for number, buffer in enumerate(every)}
        self.held = {place.buffer: place for place in recording.inputs}  # what each ``ti`` is
        self.addressed: set[Buffer] = set()

    def source(self) -> str:
        """The source of the function ``replay``."""
        inputs, steps, results, *_ = self.recording
        index = -1 if self.device.index is None else self.device.index
        self.lines.append(f"stream = current_stream({index})")
        if self.offsets:
            count = self.size // inputs[0].dtype.itemsize
            self.lines.append(f"scratch = t0.new_empty({count}); base = scratch.data_ptr()")
        for number, step in enumerate(steps):
            self._step(number, step)
        self.lines.append(f"return {self._value(results, self._tensor)}")
        return _FRAME.format(
            inputs=", ".join(f"t{number}" for number in range(len(inputs))),
            device=index,
            body="\n        ".join(self.lines),
        )

    def _step(self, number: int, step: Step) -> None:
        """Write the line of one step, and free the tensors that no later step uses."""
        leaf = self._address if step.made is None else self._tensor
        arguments = [self._value(value, leaf) for value in step.arguments]
        arguments += [f"{key}={self._value(value, leaf)}" for key, value in step.keywords.items()]
        made = {place.buffer: place for place in step.made or ()}
        targets = ", ".join(f"t{self.numbers[buffer]}" for buffer in made)
        call = f"{self._constant(step.function)}({', '.join(arguments)})"
        self.lines.append(f"{targets} = {call}" if made else call)
        self.held |= made
        for buffer in [b for b in self.held if b.last == number and b.origin != "input"]:
            self.lines.append(f"del t{self.numbers[buffer]}")
            del self.held[buffer]

    def _value(self, value: Any, leaf: Callable[[Place], str]) -> str:
        """The source of an argument, in which ``leaf`` gives that of each place."""
        if isinstance(value, Place):
            return leaf(value)
        if isinstance(value, tuple | list) and _varies(value):
            items = "".join([f"{self._value(item, leaf)}, " for item in value])
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if value is None or type(value) in (int, bool, str):
            return repr(value)
        return "stream" if value is STREAM else self._constant(value)

    def _constant(self, value: Any) -> str:
        """A new global name for the value."""
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def _address(self, place: Place) -> str:
        """The source of the place's address, as a launch takes it."""
        buffer = place.buffer
        number = self.numbers[buffer]
        if buffer in self.offsets:
            return f"base + {self.offsets[buffer] + place.offset}"
        offset = place.offset - self._hold(buffer).offset
        if buffer not in self.addressed:
            self.addressed.add(buffer)
            self.lines.append(f"a{number} = t{number}.data_ptr()")
        return f"a{number} + {offset}" if offset else f"a{number}"

    def _tensor(self, place: Place) -> str:
        """The source of the place as a tensor, as a torch operation takes it."""
        buffer, dtype, shape, strides, offset = place
        if buffer in self.offsets:
            name = "scratch"
            held = self.recording.inputs[0]
            offset += self.offsets[buffer]
        else:
            name = f"t{self.numbers[buffer]}"
            held = self._hold(buffer)
            if place == held:
                return name
        if dtype != held.dtype:
            name = f"{name}.view({dtype})"
        start = f"{name}.storage_offset() + " if buffer.origin == "input" else ""
        return f"{name}.as_strided({shape}, {strides}, {start}{offset // dtype.itemsize})"

    def _hold(self, buffer: Buffer) -> Place:
        """The tensor that holds the buffer. A result's is allocated here, at its first use."""
        if buffer not in self.held:
            filling = (p for p in self.recording.results if p.buffer is buffer and _fills(p))
            place = next(filling, buffer.whole)
            assert place is not None
            dtype = ""
            if place.dtype != self.recording.inputs[0].dtype:
                dtype = f", dtype={place.dtype}"
            made = f"t0.new_empty_strided({place.shape}, {place.strides}{dtype})"
            self.lines.append(f"t{self.numbers[buffer]} = {made}")
            self.held[buffer] = place
        return self.held[buffer]


def _varies(value: Any) -> bool:
    """Whether the argument differs from one replay to the next."""
    if isinstance(value, Place) or value is STREAM:
        return True
    return isinstance(value, tuple | list) and any(map(_varies, value))


def _fills(place: Place) -> bool:
    """Whether the place ends where its buffer does."""
    last = sum((size - 1) * step for size, step in zip(place.shape, place.strides, strict=True))
    return (last + 1) * place.dtype.itemsize == place.buffer.nbytes


_FRAME = """
def replay({inputs}):
    previous = enter_device({device})
    try:
        {body}
    finally:
        leave_device(previous)
"""

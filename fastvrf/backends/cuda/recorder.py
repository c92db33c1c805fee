"""Record a pass without launching its kernels: its steps, and the buffers that they use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from fastvrf import _torch_compat as compat
from fastvrf._triton.watch import Launch, Prepared, watching

Work = Callable[[Mapping[str, Tensor]], list[Tensor]]  # a pass, as a function of its tensors

MOST_STEPS = 512  # a longer pass has been cut to fit the workspace, so its launches are long
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# The commonest steps, by the Python functions that take the same arguments in half the time.
_BINDINGS = {name: getattr(Tensor, name) for name in ("add_", "sub_", "mul_", "neg_", "copy_")}
_BINDINGS |= {name: getattr(torch, name) for name in ("cat", "where", "zeros_like", "add", "mul")}


class UnrecordableError(Exception):
    """The pass is too long, or depends on more than the layout of its inputs."""


@dataclass(eq=False, slots=True)
class Buffer:
    """One storage, and the steps from the first to the last that use it."""

    origin: Literal["input", "empty", "torch"]
    nbytes: int
    whole: "Place | None" = None  # the tensor that it came as
    first: int = -1
    last: int = -1


class Place(NamedTuple):
    """A tensor, without its memory."""

    buffer: Buffer
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # in bytes


class Step(NamedTuple):
    """One launch or torch operation, with a ``Place`` for each tensor among its arguments."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    made: list[Place] | None  # the new tensors from a torch operation; None for a launch


class Recording(NamedTuple):
    """A pass as a list of steps."""

    inputs: list[Place]
    steps: list[Step]
    results: list[Place]
    buffers: list[Buffer]  # those in use, in the order of their first use
    binaries: list[object]  # those of its launches


def record(
    work: Work, tensors: Mapping[str, Tensor], prepare: Callable[[Launch], Prepared]
) -> Recording:
    """Record the work's steps. ``prepare`` compiles each launch, and none is run.

    Torch's operations do run, on memory that no kernel has filled, to show their layouts.
    """
    if not compat.CAN_RECORD:
        raise UnrecordableError("this version of torch cannot be watched")
    recorder = _Recorder()
    apart = {name: _apart(tensor) for name, tensor in tensors.items()}
    inputs = [recorder.adopt(tensor, "input") for tensor in apart.values()]
    with recorder, watching(lambda launch: recorder.add_launch(prepare(launch))):
        results = work(apart)
    places = recorder.places(results)
    return Recording(inputs, recorder.steps, places, recorder.used, recorder.binaries)


def _apart(tensor: Tensor) -> Tensor:
    """The same memory as a storage of its own, so that inputs that overlap can be told apart."""
    storage = tensor.untyped_storage()[tensor.storage_offset() * tensor.itemsize :]
    return tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())


class _Recorder(compat.DispatchMode):
    """Notes each torch operation that makes or changes a tensor, and each launch it is given."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.used: list[Buffer] = []
        self.binaries: list[object] = []
        self._buffers: dict[int, Buffer] = {}  # no tensor is held, so memory is freed as usual

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operation would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        made = list(result) if isinstance(result, tuple | list) else [result]
        if not all(isinstance(tensor, Tensor) for tensor in made):
            raise UnrecordableError(f"{func} reads from the device")
        name = func.overloadpacket.__name__
        if name in _ALLOCATIONS:
            self.adopt(result, "empty")
            return result
        given = {
            compat.storage_id(value)
            for value in (*args, *kwargs.values())
            if torch.is_tensor(value)
        }
        new = [tensor for tensor in made if compat.storage_id(tensor) not in given]
        if new or compat.writes_to_an_argument(func):
            # Anything else is a view, and takes no step.
            self.add(_BINDINGS.get(name, compat.bare_operator(func)), args, kwargs, new)
        return result

    def add_launch(self, launch: Prepared) -> None:
        """Append a launch as a step, and keep its binary loaded."""
        self.add(launch.function, launch.arguments, {})
        self.binaries.append(launch.binary)

    def add(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        made: list[Tensor] | None = None,
    ) -> None:
        """Append a step, which for a torch operation has ``made`` these new tensors."""
        if len(self.steps) == MOST_STEPS:
            raise UnrecordableError(f"the pass has more than {MOST_STEPS} steps")
        arguments = self.places(arguments)
        keywords = self.places(keywords)
        for tensor in made or ():
            self.adopt(tensor, "torch")
        self.steps.append(Step(function, arguments, keywords, self.places(made)))

    def adopt(self, tensor: Tensor, origin: Literal["input", "empty", "torch"]) -> Place:
        """Note the tensor's storage as a new buffer."""
        buffer = Buffer(origin, tensor.untyped_storage().nbytes())
        self._buffers[compat.storage_id(tensor)] = buffer
        buffer.whole = _place(buffer, tensor)
        return buffer.whole

    def places(self, value: Any) -> Any:
        """The value with a ``Place`` for each tensor in it. Notes that the next step uses those."""
        if isinstance(value, Tensor):
            if (buffer := self._buffers.get(compat.storage_id(value))) is None:
                raise UnrecordableError("the pass uses a tensor that is not among its inputs")
            if buffer.first < 0:
                buffer.first = len(self.steps)
                self.used.append(buffer)
            buffer.last = len(self.steps)
            return _place(buffer, value)
        if isinstance(value, dict):
            return {key: self.places(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            items = [item if type(item) is int else self.places(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return value


def _place(buffer: Buffer, tensor: Tensor) -> Place:
    """Where the tensor lies in its buffer."""
    offset = int(tensor.storage_offset()) * tensor.itemsize
    return Place(buffer, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

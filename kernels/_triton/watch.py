"""Every launch on a GPU passes through here, so that it can be vetted, counted or recorded.

The CUDA solver's launches do too, so this module does not import Triton.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from fastvrf import _torch_compat

STREAM = object()  # stands for the current stream among a prepared launch's arguments


class Prepared(NamedTuple):
    """A launch as one call of a function."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # nested; a tensor means its address
    binary: object  # to be held as long as the call is: Triton unloads one that nothing holds


class Launch(Protocol):
    def run(self) -> None:
        """Launch it now, in the current stream of its tensors' device."""

    def traits(self) -> list[str]:
        """What a check has to reach: first the binary's name, then each path taken through it."""

    def prepare(self) -> Prepared:
        """Compile and load it, and give the call that would launch it."""


_WATCHER: ContextVar[Callable[[Launch], object] | None] = ContextVar("watcher", default=None)


def submit(launch: Launch) -> None:
    if (watcher := _WATCHER.get()) is None:
        launch.run()
    else:
        watcher(launch)


@contextlib.contextmanager
def watching(watcher: Callable[[Launch], object]) -> Iterator[None]:
    """This thread's launches go to ``watcher``, and run only if it runs them."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def current_stream(device: int) -> int:
    # What Triton's launcher calls. torch.cuda.current_stream would build a Stream object.
    return _torch_compat.raw_stream(device)

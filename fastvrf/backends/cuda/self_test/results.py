"""Which compiled kernels have given right answers on a card, remembered between processes."""

import contextlib
import hashlib
import json
import re
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from fastvrf._files import write_atomically
from fastvrf._triton import watch
from fastvrf.backends.cuda.recorder import Work, record
from fastvrf.backends.cuda.replay import Replay, compile_replay
from fastvrf.backends.cuda.self_test.launches import kernel_names
from fastvrf.errors import KernelError

if TYPE_CHECKING:
    from fastvrf._triton.tiles import Card

FORMAT = 1
AND = " & "  # between the traits in a key of ``SelfTestResults.wrong``
_T = TypeVar("_T")


class UntestedError(Exception):
    """A launch has not been through the self-test yet."""


class SelfTestResults:
    """The traits of launches (see ``watch.Launch``) that were found right, and wrong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.right: set[str] = set()
        self.wrong: dict[str, str] = {}  # those that were new in a pass that failed, with why
        self.broken: dict[str, str] = {}  # did not run, which may not last, so it is never stored
        self.lock = threading.Lock()  # held during a self-test
        self.read()

    def untested(self, traits: Collection[str]) -> set[str]:
        """Those of a pass's traits that are not known to be right.

        Raises:
            KernelError: they include all the suspects of an earlier failure.
        """
        for names, reason in (self.wrong | self.broken).items():
            suspects = set(names.split(AND))
            if names not in self.broken:
                suspects -= self.right
            if suspects and suspects.issubset(traits):
                raise KernelError(reason)
        return set(traits) - self.right

    def run(self, work: Work, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """Run a pass, but stop before any launch that is not known to be right."""
        with watch.watching(lambda launch: self._attempt_if_right(launch, launch.run)):
            return work(tensors)

    def record(self, work: Work, tensors: Mapping[str, Tensor]) -> Replay:
        """The replay of a pass whose launches are all known to be right."""
        recording = record(
            work, tensors, lambda launch: self._attempt_if_right(launch, launch.prepare)
        )
        return compile_replay(recording, next(iter(tensors.values())).device)

    def try_out(self, work: Work, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """Run a pass whose results will be checked."""
        with watch.watching(lambda launch: self._attempt(launch, launch.run)):
            return work(tensors)

    def read(self) -> None:
        """Take in what is stored. A file that is missing or damaged says nothing."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads(self.path.read_text())
            right, wrong = stored["right"], stored["wrong"]
            if stored["format"] == FORMAT and (type(right), type(wrong)) == (list, dict):
                self.right |= {trait for trait in right if isinstance(trait, str)}
                self.wrong |= {trait: str(reason) for trait, reason in wrong.items()}

    def store(self, right: Iterable[str] = (), wrong: Mapping[str, str] | None = None) -> None:
        """Add these findings, here and in the file."""
        self.read()  # what other processes have found meanwhile
        self.right |= set(right)
        self.wrong |= wrong or {}
        stored = {"format": FORMAT, "right": sorted(self.right), "wrong": self.wrong}
        with contextlib.suppress(OSError):  # then the next process checks again
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, f"{json.dumps(stored, indent=2)}\n".encode())

    def _attempt_if_right(self, launch: watch.Launch, action: Callable[[], _T]) -> _T:
        """Run or prepare a launch that is known to be right, and raise for any other."""
        if self.untested(launch.traits()):
            raise UntestedError
        return self._attempt(launch, action)

    def _attempt(self, launch: watch.Launch, action: Callable[[], _T]) -> _T:
        """Run or prepare a launch, and turn a failure into a ``KernelError`` that is remembered."""
        try:
            return action()
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:  # a compiler can raise anything
            binary = launch.traits()[0]
            cause = f"{type(error).__name__}: {str(error).strip()[-400:]}"
            self.broken[binary] = (
                f"{kernel_names([binary])} cannot be compiled or launched ({cause})"
            )
            raise KernelError(self.broken[binary]) from error


def results_path(card: "Card", solver: Any, precision: str = "full") -> Path:
    """The file of a card's results. Other versions, kernels, assemblers or solvers get another."""
    import triton

    from fastvrf._triton import tiles

    sources = sorted(Path(watch.__file__).parent.glob("*.py"))
    sources += [Path(solver.__file__)] if hasattr(solver, "__file__") else []
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    digest.update(_assembler(card).encode())
    versions = f"torch {torch.__version__} triton {triton.__version__} {digest.hexdigest()[:16]}"
    name = re.sub(r"[^\w.]+", "-", f"{card.name} sm_{card.capability} {versions} {precision}")
    return tiles.table_path(card, precision).parents[1] / "checks" / f"{name}.json"


def _assembler(card: "Card") -> str:
    """The build of ptxas that Triton runs for this card, and the options that it is given."""
    from triton import knobs
    from triton.backends.nvidia.compiler import get_ptxas_version

    try:
        build = get_ptxas_version(card.capability)  # as in the key of Triton's own binaries
    except (OSError, RuntimeError):
        return "none"  # the first launch will say so, and leave the pass to torch
    return f"{build} {knobs.nvidia.ptxas_options} {knobs.nvidia.disable_ptxas_opt}"

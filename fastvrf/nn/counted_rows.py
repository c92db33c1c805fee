"""The bookkeeping by which a stream counts every row once, among threads, copies and processes."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastvrf import _distributed
from fastvrf._legacy import streams as legacy
from fastvrf.nn.ridge_sums import RidgeSums, at_once


class Lineage(NamedTuple):
    """What tells whether two models hold the same rows."""

    origin: int  # a digest of the first batch, which copies keep; 0 with no rows
    start: int  # a digest of the rows that it was copied with; of all, if it is no copy
    is_copy: int


class Snapshot(NamedTuple):
    """A model's rows at one moment."""

    own: RidgeSums
    shared: RidgeSums
    start: RidgeSums | None
    lineage: Lineage


class CountedRows(nn.Module):
    """The sums of a stream. Whatever reads or changes them holds ``_lock``.

    Copies of a model begin with the same rows. So a copy (a model that was loaded, unpickled or
    forked) remembers the sums that it began with, and they are taken off again when it meets
    another that began with the same.

    Attributes:
        own: the rows that ``all_reduce`` has not yet sent.
        shared: the rows that all processes have.
    """

    _origin: Tensor  # of the Lineage; set when `own` changes for the second time

    def __init__(self, features: int, device: torch.device) -> None:
        super().__init__()
        self.own, self.shared = RidgeSums(features, device), RidgeSums(0, device)
        self._set_number("_origin", 0, torch.int64)
        self._begin(is_copy=False)

    def _begin(self, is_copy: bool) -> None:
        _hide_streams_from_ddp()
        self._lock, self._process = threading.RLock(), os.getpid()
        self._is_copy = is_copy
        self._start: RidgeSums | None = None  # what `own` was in a copy, once that has changed

    @torch.inference_mode(False)  # the buffer must outlive it
    def _set_number(self, name: str, value: float, dtype: torch.dtype) -> None:
        """A buffer that stays on the CPU, where reading it waits for no device."""
        self.register_buffer(name, torch.tensor(value, dtype=dtype, device="cpu"))

    def _note_start(self) -> None:
        """Call before ``own`` changes."""
        self._notice_fork()
        if not self._origin:
            self._set_number("_origin", self.own.digest(), torch.int64)
        if self._is_copy and self._start is None:
            if self._origin:
                vars(self)["_start"] = self.own.copy("cpu")  # not a child, which is saved
            else:
                self._is_copy = False  # of a model with no rows

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            self._process, self._is_copy = os.getpid(), True

    def _lineage(self) -> Lineage:
        self._notice_fork()
        start = self._first_rows().digest()
        return Lineage(int(self._origin) or start, start, self._is_copy)

    def _first_rows(self) -> RidgeSums:
        return self.own if self._start is None else self._start

    def _add(self, z: Tensor, y: Tensor, weights: Tensor | None) -> None:
        self._note_start()
        self.own.add(z, y, weights)

    def _absorb(self, rows: RidgeSums) -> None:
        self._note_start()
        self.own.absorb(rows)

    def _snapshot(self) -> Snapshot:
        with self._lock:
            return Snapshot(self.own.copy(), self.shared.copy(), self._start, self._lineage())

    def _merge(self, other: Snapshot) -> None:
        if not self.own.count + self.shared.count:
            return self._become(other)
        new = other.own
        if other.lineage.is_copy and other.lineage.start == self.own.digest():
            self._is_copy, self._start = True, None  # other was copied from these very rows
        if _repeats(other.lineage, [self._lineage()], "the two models"):
            at_once(new.absorbing(new if other.start is None else other.start, sign=-1))
        if other.shared.digest() != self.shared.digest():
            new.absorb(other.shared)
        self._absorb(new)

    def _become(self, other: Snapshot) -> None:
        """Take the other's rows and their lineage, as a model that has none."""
        began = {"_is_copy": other.lineage.is_copy, "_start": other.start, "_process": os.getpid()}
        steps = self.own.absorbing(other.own) + self.shared.absorbing(other.shared)
        steps.append(partial(self._origin.fill_, other.lineage.origin))
        at_once([*steps, partial(vars(self).update, began)])

    def _all_reduce(self, features_digest: int) -> None:
        """The sums change only once every process's have arrived."""
        facts = features_digest, self.shared.digest(), self.own.targets.shape[1], *self._lineage()
        everyone = _distributed.gathered(facts, device=self.own.count.device)
        features, shared, outputs, *_ = zip(*everyone, strict=True)
        if len(set(features)) > 1:
            raise ValueError(
                "the processes have different features; call torch.manual_seed with one seed "
                "before each makes its RandomFeatures"
            )
        if len(set(shared)) > 1:
            raise ValueError("only some processes have loaded an all-reduced model; all must")
        lineages = [Lineage(*theirs[3:]) for theirs in everyone]
        repeats = [  # of every process, so that all refuse alike
            _repeats(lineage, lineages[:rank], "the processes")
            for rank, lineage in enumerate(lineages)
        ]
        new = self.own.copy()
        new.grow(0, max(outputs))
        if repeats[_distributed.rank()]:
            at_once(new.absorbing(self._first_rows(), sign=-1))
        for sums in new.buffers():
            _distributed.summed(sums)
        steps = self.shared.absorbing(new)
        steps += [tensor.zero_ for tensor in (*self.own.buffers(), self._origin)]
        at_once([*steps, partial(vars(self).update, _is_copy=False, _start=None)])

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The module's state, with copies of the sums, taken while no thread changes them.

        Args:
            args: what ``torch.nn.Module.state_dict`` takes by position.
            kwargs: and by name.
        """
        with self._lock:
            return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        legacy.upgrade_state_dict(state, prefix)
        if f"{prefix}own.count" in state:
            self._is_copy, self._start = True, None
        super()._load_from_state_dict(state, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        """With copies of the sums: ``torch.multiprocessing`` would share ours among processes."""
        with self._lock:
            state = super().__getstate__()
            state["_modules"] = self._modules | {
                "own": self.own.copy(),
                "shared": self.shared.copy(),
            }
            state["_buffers"] = {name: x.clone() for name, x in self.named_buffers(recurse=False)}
        for name in ("_lock", "_process", "_is_copy", "_start"):
            del state[name]
        return state

    @torch.inference_mode(False)
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(legacy.upgraded_pickle(state))
        for name, number in list(self.named_buffers(recurse=False)):
            self._set_number(name, number.item(), number.dtype)
        self._begin(is_copy=True)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """``to`` leaves this module's own numbers as they are."""
        numbers = dict(self._buffers)
        super()._apply(fn, recurse)
        self._buffers.update(numbers)
        return self


def _repeats(model: Lineage, earlier: list[Lineage], who: str) -> bool:
    """Whether one of the earlier models began with the rows that this one began with."""
    related = [
        other
        for other in earlier
        if model.origin and other.origin == model.origin and (model.is_copy or other.is_copy)
    ]
    if any(other.start != model.start for other in related):
        raise ValueError(
            f"{who} began with different states of one model, and cannot count its rows once; "
            "load one state into all, or into one while the others begin with no rows"
        )
    return bool(related)


@cache
def _hide_streams_from_ddp() -> None:
    """``DistributedDataParallel`` overwrites buffers with the first process's at every step.

    It asks only the outermost module which to spare, so we tell it when it takes that module.
    """
    nn.modules.module.register_module_module_registration_hook(_spare_streams)


def _spare_streams(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if isinstance(parent, DistributedDataParallel) and name == "module" and child is not None:
        for path, part in child.named_modules():
            if isinstance(part, CountedRows):
                parent.parameters_to_ignore.update(key for key, _ in part.named_buffers(path))

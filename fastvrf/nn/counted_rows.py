"""The bookkeeping by which a stream counts every row once, among threads, copies and processes."""

import os
import secrets
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf import _distributed
from fastvrf._legacy import streams as legacy
from fastvrf.nn.process_local import ProcessLocal
from fastvrf.nn.ridge_sums import RidgeSums, Step, at_once
from fastvrf.nn.tallies import Tally, as_table, from_table, new_parts

MERGE_REFUSAL = (
    "other has some of this model's rows, summed with new ones, so they cannot count once; merge "
    "each model once, before it is saved, or give new rows to a model that begins with none"
)
ALL_REDUCE_REFUSAL = (
    "the processes began with different states of one model, and cannot count its rows once; "
    "load one state into all, or into one while the others begin with no rows"
)


class Snapshot(NamedTuple):
    """A model's rows at one moment."""

    shared: RidgeSums
    start: RidgeSums  # the part of `own` that the model was copied with
    own: RidgeSums
    stages: list[Tally]  # of `shared`, of that and `start`, and of all rows


class CountedRows(ProcessLocal):
    """The sums of a stream. Whatever reads or changes them holds ``_lock``.

    Copies of a model begin with the same rows. So a copy (a model that was loaded, unpickled or
    forked) remembers the sums that it began with, and they are taken off again when it meets
    another that has those rows. Their tallies tell that, or else the starts' equal sums do:
    each process may have made the common start for itself.

    Attributes:
        own: the rows that ``all_reduce`` has not yet sent.
        shared: the rows that all processes have.
    """

    _tallies: Tensor  # of `shared`, and of all rows; on the CPU, where reading waits for no device

    def __init__(self, features: int, device: torch.device) -> None:
        super().__init__()
        self.own, self.shared = RidgeSums(features, device), RidgeSums(0, device)
        self.register_buffer("_tallies", as_table(Tally(), Tally()))
        self._lock = threading.RLock()
        self._begin()

    def _begin(self) -> None:
        """Take the present rows as the start, and add further ones under a new name."""
        self._start: tuple[RidgeSums, Tally] | None = None  # until `own` changes
        self._name, self._process = secrets.randbits(48), os.getpid()

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            self._begin()

    def _counting(self, rows: int, others: Tally) -> Step:
        """Call before ``own`` changes. The step tallies rows of this model's, and the others."""
        self._notice_fork()
        shared, held = from_table(self._tallies)
        if self._start is None:
            self._start = self.own.copy("cpu") if self.own.count else RidgeSums(0), held
        tally = (held | others) + Tally({self._name: rows})
        return partial(self._buffers.update, _tallies=as_table(shared, tally))

    def _add(self, z: Tensor, y: Tensor, weights: Tensor | None) -> None:
        at_once([self._counting(len(y), Tally()), *self.own.adding(z, y, weights)])

    def _absorb(self, batch: RidgeSums) -> None:
        at_once([self._counting(int(batch.count), Tally()), *self.own.absorbing(batch)])

    def _snapshot(self) -> Snapshot:
        with self._lock:
            self._notice_fork()
            own, (shared, held) = self.own.copy(), from_table(self._tallies)
            start, at_start = self._start or (own, held)
            return Snapshot(self.shared.copy(), start, own, [shared, at_start, held])

    def _merge(self, other: Snapshot) -> None:
        _, held = from_table(self._tallies)
        stages = [Tally(), *other.stages]
        with_shared, with_start, with_later = new_parts(stages, held, MERGE_REFUSAL)
        ours = [self.own, self._start[0]] if self._start else [self.own]
        if other.start.digest() in (sums.digest() for sums in ours):
            with_start = False
        new = _own_rows(other, with_start, with_later)
        if with_shared:
            new.absorb(other.shared)
        at_once([self._counting(0, other.stages[-1]), *self.own.absorbing(new)])

    def _all_reduce(self, features_digest: int) -> None:
        """The sums change only once every process's have arrived."""
        ours, device = self._snapshot(), self.own.count.device
        held, table = ours.stages[0], as_table(*ours.stages[1:])
        facts = features_digest, hash(frozenset(held.items())), self.own.targets.shape[1]
        everyone = _distributed.gathered([*facts, ours.start.digest(), len(table)], device)
        features, shared, outputs, starts, lengths = zip(*everyone, strict=True)
        if len(set(features)) > 1:
            raise ValueError(
                "the processes have different features; call torch.manual_seed with one seed "
                "before each makes its RandomFeatures"
            )
        if len(set(shared)) > 1:
            raise ValueError("only some processes have loaded an all-reduced model; all must")
        stages = [[held, *tallies] for tallies in _gathered_tallies(table, max(lengths), device)]
        is_new, held = _new_in_each(stages, starts)
        new = _own_rows(ours, *is_new[_distributed.rank()])
        new.grow(0, max(outputs))
        for sums in new.buffers():
            _distributed.summed(sums)
        steps = self.shared.absorbing(new) + [sums.zero_ for sums in self.own.buffers()]
        steps.append(partial(self._buffers.update, _tallies=as_table(held, held)))
        at_once([*steps, partial(vars(self).update, _start=None)])

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The module's state, with copies of the sums, taken while no thread changes them.

        Args:
            args: what ``torch.nn.Module.state_dict`` takes by position.
            kwargs: and by name.
        """
        with self._lock:
            return super().state_dict(*args, **kwargs)

    @torch.inference_mode(False)  # the buffer must outlive it
    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        legacy.upgrade_state_dict(state, prefix)
        if (tallies := state.get(f"{prefix}_tallies")) is not None:
            self._tallies = torch.zeros(len(tallies), 3, dtype=torch.int64, device="cpu")
            self._begin()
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
        for name in ("_lock", "_process", "_name", "_start"):
            del state[name]
        return state

    @torch.inference_mode(False)
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(legacy.upgraded_pickle(state))
        for name, numbers in list(self.named_buffers(recurse=False)):
            setattr(self, name, numbers.to("cpu", copy=True))
        self._lock = threading.RLock()
        self._begin()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """``to`` leaves this module's own numbers as they are."""
        numbers = dict(self._buffers)
        super()._apply(fn, recurse)
        self._buffers.update(numbers)
        return self


def _gathered_tallies(table: Tensor, longest: int, device: torch.device) -> list[list[Tally]]:
    """The tallies in every process's table."""
    padded = F.pad(table, (0, 0, 0, longest - len(table)))
    tables = _distributed.gathered(padded.flatten().tolist(), device)
    return [from_table(table.new_tensor(numbers).view_as(padded)) for numbers in tables]


def _new_in_each(
    stages: list[list[Tally]], starts: Sequence[int]
) -> tuple[dict[int, tuple[bool, bool]], Tally]:
    """Whether each process is to send its start and its later rows, and the tally of all rows.

    Every process decides for all, so that all refuse alike. An original comes before its copies,
    since only they can take their start off.
    """
    is_new, held, sent = {}, stages[0][0], set()
    for rank in sorted(range(len(stages)), key=lambda rank: stages[rank][1].total()):
        with_start, with_later = new_parts(stages[rank], held, ALL_REDUCE_REFUSAL)
        is_new[rank] = with_start and starts[rank] not in sent, with_later
        held = held | stages[rank][-1]
        sent.add(starts[rank])
    return is_new, held


def _own_rows(model: Snapshot, with_start: bool, with_later: bool) -> RidgeSums:
    """The sums of its start, of its later rows, of both or of neither. The snapshot is used up."""
    rows = model.own
    if with_start and not with_later:
        at_once([sums.zero_ for sums in rows.buffers()] + rows.absorbing(model.start))
    elif not with_start:
        at_once(rows.absorbing(model.start if with_later else rows, sign=-1))
    return rows

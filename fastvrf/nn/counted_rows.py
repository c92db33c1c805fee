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
from fastvrf.nn.process_local import ProcessLocal
from fastvrf.nn.ridge_sums import SUMS, NativeCall, RidgeSums, run_uninterrupted
from fastvrf.nn.tallies import Tally, pack_tallies, unpack_tallies, which_parts_are_new

ID_BITS = 48
CANNOT_MERGE = (
    "other has some of this model's rows, summed with new ones, so they cannot count once; merge "
    "each model once, before it is saved, or give new rows to a model that begins with none"
)
CANNOT_ALL_REDUCE = (
    "the processes began with different states of one model, and cannot count its rows once; "
    "load one state into all, or into one while the others begin with no rows"
)


class RowsSnapshot(NamedTuple):
    """A copy of a model's sums and tallies at one moment.

    Attributes:
        shared: the rows that all processes have.
        start: the part of ``own`` that the model began with, when it was loaded or copied.
        own: all rows but the shared ones. Those beyond ``start`` are the *later* rows.
        stages: the tallies of ``shared``, of that and ``start``, and of all rows.
    """

    shared: RidgeSums
    start: RidgeSums
    own: RidgeSums
    stages: list[Tally]


class _ProcessSummary(NamedTuple):
    """What each process tells the others of its model before ``all_reduce`` sends any sums."""

    features_checksum: int
    shared_hash: int
    outputs: int
    start_digest: int
    table_length: int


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
    _start: tuple[RidgeSums, Tally] | None  # None until `own` changes, since it is `own` till then

    def __init__(self, features: int, device: torch.device) -> None:
        super().__init__()
        self.own = RidgeSums(features, device)
        self.shared = RidgeSums(0, device)
        self.register_buffer("_tallies", pack_tallies(Tally(), Tally()))
        self._lock = threading.RLock()
        self._begin_as_copy()

    def _begin_as_copy(self) -> None:
        """Take the present rows as the start, and count further ones under a new id."""
        self._start = None
        self._id = secrets.randbits(ID_BITS)
        self._process_id = os.getpid()

    def _notice_fork(self) -> None:
        """Begin as a copy if this process was forked from the one that made the model."""
        if self._process_id != os.getpid():
            self._begin_as_copy()

    def _prepare_to_count(self, new_rows: int, merged: Tally) -> NativeCall:
        """Remember the start before ``own`` changes, and return the call that updates the tallies.

        Args:
            new_rows: how many rows this model is about to add under its own id.
            merged: the tally of another model whose rows it is about to take.
        """
        self._notice_fork()
        shared, held = unpack_tallies(self._tallies)
        if self._start is None:
            start = self.own.copy("cpu") if self.own.count else RidgeSums(0)
            self._start = start, held
        held = (held | merged) + Tally({self._id: new_rows})
        return partial(self._buffers.update, _tallies=pack_tallies(shared, held))

    def _add_rows(self, z: Tensor, y: Tensor, entries: Tensor) -> None:
        """Add new weighted rows and count them, with no interruption between the two."""
        count = self._prepare_to_count(len(y), Tally())
        run_uninterrupted([count, *self.own.calls_to_add(z, y), self.own.call_to_sketch(entries)])

    def _add_sums(self, batch: RidgeSums) -> None:
        """Add the sums of new rows and count them, with no interruption between the two."""
        count = self._prepare_to_count(int(batch.count), Tally())
        run_uninterrupted([count, *self.own.calls_to_add_sums(batch)])

    def _snapshot(self) -> RowsSnapshot:
        """Copy the sums and tallies while no other thread can change them."""
        with self._lock:
            self._notice_fork()
            own = self.own.copy()
            shared, held = unpack_tallies(self._tallies)
            start, held_at_start = self._start or (own, held)
            return RowsSnapshot(self.shared.copy(), start, own, [shared, held_at_start, held])

    def _merge(self, other: RowsSnapshot) -> None:
        """Add those parts of another model's rows that this one lacks."""
        _, held = unpack_tallies(self._tallies)
        stages = [Tally(), *other.stages]
        with_shared, with_start, with_later = which_parts_are_new(stages, held, CANNOT_MERGE)
        ours = [self.own, self._start[0]] if self._start else [self.own]
        if other.start.digest() in (sums.digest() for sums in ours):
            with_start = False
        new = _select_own_rows(other, with_start, with_later)
        if with_shared:
            new.add_sums(other.shared)
        count = self._prepare_to_count(0, other.stages[-1])
        run_uninterrupted([count, *self.own.calls_to_add_sums(new)])

    def _all_reduce(self, features_checksum: int) -> None:
        """Move every process's own rows into ``shared``, which changes once all have arrived."""
        ours = self._snapshot()
        device = self.own.count.device
        shared, *own_stages = ours.stages
        table = pack_tallies(*own_stages)
        summary = _ProcessSummary(
            features_checksum=features_checksum,
            shared_hash=hash(frozenset(shared.items())),
            outputs=ours.own.targets.shape[1],
            start_digest=ours.start.digest(),
            table_length=len(table),
        )
        processes = [_ProcessSummary(*row) for row in _distributed.gathered(summary, device)]
        _require_same_model(processes)

        longest = max(process.table_length for process in processes)
        stages = [[shared, *tallies] for tallies in _gather_tallies(table, longest, device)]
        start_digests = [process.start_digest for process in processes]
        parts_to_send, held = _plan_all_reduce(stages, start_digests)

        new = _select_own_rows(ours, *parts_to_send[_distributed.rank()])
        new.grow(0, max(process.outputs for process in processes))
        _sum_over_processes(new)
        run_uninterrupted(
            [
                *self.shared.calls_to_add_sums(new),
                *self.own.calls_to_clear(),
                partial(self._buffers.update, _tallies=pack_tallies(held, held)),
                partial(vars(self).update, _start=None),
            ]
        )

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the module's state, with copies of the sums, taken while no thread changes them.

        Args:
            args: the positional arguments of ``torch.nn.Module.state_dict``.
            kwargs: its keyword arguments.
        """
        with self._lock:
            return super().state_dict(*args, **kwargs)

    @torch.inference_mode(False)  # the buffer must outlive it
    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Load stored tallies of any length, and begin as a copy of the model that had them."""
        tallies = state.get(f"{prefix}_tallies")
        if tallies is not None:
            self._tallies = torch.zeros(len(tallies), 3, dtype=torch.int64, device="cpu")
            self._begin_as_copy()
        super()._load_from_state_dict(state, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle copies of the sums, since ``torch.multiprocessing`` would share the originals."""
        with self._lock:
            state = super().__getstate__()
            copies = {"own": self.own.copy(), "shared": self.shared.copy()}
            state["_modules"] = self._modules | copies
            state["_buffers"] = {name: x.clone() for name, x in self.named_buffers(recurse=False)}
        for name in ("_lock", "_process_id", "_id", "_start"):
            del state[name]
        return state

    @torch.inference_mode(False)
    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled model, and begin as a copy of it."""
        super().__setstate__(state)
        for name, buffer in list(self.named_buffers(recurse=False)):
            setattr(self, name, buffer.to("cpu", copy=True))  # whatever torch.load's map_location
        self._lock = threading.RLock()
        self._begin_as_copy()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let ``to`` act on the children alone, so that this module's buffers stay on the CPU."""
        buffers = dict(self._buffers)
        super()._apply(fn, recurse)
        self._buffers.update(buffers)
        return self


def _select_own_rows(model: RowsSnapshot, with_start: bool, with_later: bool) -> RidgeSums:
    """Return the sums of a model's start, its later rows, both or neither, in its ``own``.

    That changes the snapshot, which must not be used for other rows afterward.
    """
    rows = model.own
    if with_start and not with_later:
        run_uninterrupted(rows.calls_to_clear())
        rows.add_sums(model.start)
    elif not with_start:
        unwanted = model.start if with_later else rows
        run_uninterrupted(rows.calls_to_add_sums(unwanted, sign=-1))
    return rows


def _sum_over_processes(sums: RidgeSums) -> None:
    """Add the sums of all other processes to these, in place."""
    for name in SUMS:
        _distributed.summed(sums.get_buffer(name))
    entries = sums.sketches.new_zeros(2, _distributed.size(), *sums.sketches.shape[1:])
    entries[:, _distributed.rank()] = sums.sketches
    sums.sketches.zero_()
    sums.call_to_sketch(_distributed.summed(entries).flatten(1, 2))()


def _require_same_model(processes: list[_ProcessSummary]) -> None:
    """Refuse processes that differ in their features or in their shared rows."""
    if len({process.features_checksum for process in processes}) > 1:
        raise ValueError(
            "the processes have different features; call torch.manual_seed with one seed "
            "before each makes its RandomFeatures"
        )
    if len({process.shared_hash for process in processes}) > 1:
        raise ValueError("only some processes have loaded an all-reduced model; all must")


def _gather_tallies(table: Tensor, longest: int, device: torch.device) -> list[list[Tally]]:
    """Collect the tallies in every process's table, of which none is longer than ``longest``."""
    padded = F.pad(table, (0, 0, 0, longest - len(table)))
    tables = _distributed.gathered(padded.flatten().tolist(), device)
    return [unpack_tallies(table.new_tensor(numbers).view_as(padded)) for numbers in tables]


def _plan_all_reduce(
    stages: list[list[Tally]], start_digests: Sequence[int]
) -> tuple[dict[int, tuple[bool, bool]], Tally]:
    """Decide which rows each process sends, so that none is sent twice.

    Every process decides for all, so that all refuse alike.

    Args:
        stages: each process's ``RowsSnapshot.stages``.
        start_digests: the digest of each process's start.

    Returns:
        For each rank, whether it sends its start and its later rows; and the tally of all rows.
    """
    parts_to_send = {}
    held = stages[0][0]
    sent_starts = set()
    # An original comes before its copies, since only they can take their start off.
    ranks = sorted(range(len(stages)), key=lambda rank: stages[rank][1].total())
    for rank in ranks:
        start_is_new, later_is_new = which_parts_are_new(stages[rank], held, CANNOT_ALL_REDUCE)
        start_is_sent = start_digests[rank] in sent_starts
        parts_to_send[rank] = (start_is_new and not start_is_sent, later_is_new)
        held = held | stages[rank][-1]
        sent_starts.add(start_digests[rank])
    return parts_to_send, held

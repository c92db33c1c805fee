"""The processes that torchrun started. Alone, a process is the first of one, and sends nothing."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor


def launched() -> bool:
    """Whether torchrun started this process beside others."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


@contextmanager
def joined() -> Iterator[None]:
    """Join the other processes in one group, for as long as the context lasts.

    Tensors on the host always go by gloo, so that agreeing never waits for a GPU. Nothing may hold
    the group afterwards: a thread of gloo's that meets Python's exit aborts the process.
    """
    import torch.distributed.nn  # imported any later, it keeps the group as a default argument

    nccl = torch.cuda.is_available() and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
    try:
        yield
    finally:
        gc.collect()  # DistributedDataParallel holds it, from within a cycle
        dist.destroy_process_group()


def require_joined() -> None:
    """Raise if torchrun started several processes and they are in no group."""
    if launched() and size() == 1:
        raise RuntimeError(
            "torchrun started several processes, but they have not joined; call "
            "torch.distributed.init_process_group first"
        )


def size() -> int:
    """The number of processes in the group; 1 if there is none."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's place in the group, from 0."""
    return dist.get_rank() if size() > 1 else 0


def shard(indices: range) -> range:
    """This process's consecutive part of the indices. The first processes take any remainder."""
    each, extra = divmod(len(indices), size())
    first = rank() * each + min(rank(), extra)
    count = each + 1 if rank() < extra else each
    return indices[first : first + count]


def summed(tensor: Tensor) -> Tensor:
    """The tensor, summed over the processes in place."""
    if size() > 1:
        dist.all_reduce(tensor)
    return tensor


def mean(tensor: Tensor) -> Tensor:
    """The tensor's mean over the processes."""
    return summed(tensor / size()) if size() > 1 else tensor


def largest(*numbers: float, device: torch.device | None = None) -> list[float]:
    """Each number's maximum over the processes, from which all can decide alike."""
    if size() == 1:
        return list(numbers)
    tensor = torch.tensor(numbers, dtype=torch.float64, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def gathered(numbers: Sequence[int], device: torch.device | None = None) -> list[tuple[int, ...]]:
    """Every process's numbers, in the order of their ranks."""
    table = torch.zeros(size(), len(numbers), dtype=torch.int64, device=device)
    table[rank()] = table.new_tensor(numbers)
    return [tuple(row) for row in summed(table).tolist()]


def take_first(tensors: Iterator[Tensor]) -> None:
    """Overwrite the tensors with the first process's."""
    if size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)

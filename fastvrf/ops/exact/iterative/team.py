"""The processes that share a solve, each with some of its rows. Alone, a process sends nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# Every message has this many numbers and a flag. A process that fails can therefore answer the
# others' next message with its flag set, without knowing which one they are waiting for.
MESSAGE = 1 << 15


class Team:
    """Sums over a process group, which raise in every process once one has failed."""

    def __init__(self, group: Any = None, device: torch.device | None = None) -> None:
        if group is not None and not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                f"group is of type {type(group).__name__}; it must be None, or a process group "
                "that has this process, such as torch.distributed.group.WORLD"
            )
        self.group = group
        self.rank = 0 if group is None else dist.get_rank(group)
        self.size = 1 if group is None else dist.get_world_size(group)
        length = MESSAGE + 1 if self.size > 1 else 1
        self._message = torch.zeros(length, dtype=torch.float64, device=device)

    @contextmanager
    def together(self) -> Iterator[None]:
        """A context that ends with an exception in every process, if it does in any."""
        try:
            yield
        except BaseException:
            if self.size > 1 and not self._message[-1]:  # else all know already
                with suppress(RuntimeError):  # as when the cause is a lost connection
                    dist.all_reduce(self._message.fill_(1), group=self.group)
            raise
        self.summed(self._message.new_zeros(1))

    def share(self, n: int) -> slice:
        """This process's part of n rows."""
        return slice(n * self.rank // self.size, n * (self.rank + 1) // self.size)

    def summed(self, tensor: Tensor) -> Tensor:
        """The sum of every process's tensor. All get the same bits, and so decide alike."""
        if self.size == 1:
            return tensor
        total = tensor.clone(memory_format=torch.contiguous_format)
        for part in total.view(-1).split(MESSAGE):
            numbers = self._message[: len(part)]
            self._message.zero_()
            numbers.copy_(part)
            dist.all_reduce(self._message, group=self.group)
            if self._message[-1]:
                raise RuntimeError("another process of the group has failed; see its own error")
            part.copy_(numbers)
        return total

    def gathered(self, rows: Tensor, n: int) -> Tensor:
        """All n rows, from each process's ``share`` of them."""
        if self.size == 1:
            return rows
        placed = rows.new_zeros(n, *rows.shape[1:])
        placed[self.share(n)] = rows
        return self.summed(placed)

    def of_first(self, tensor: Tensor) -> Tensor:
        """The first process's tensor, for a result that other hardware may round otherwise."""
        return self.summed(tensor if self.rank == 0 else torch.zeros_like(tensor))

    def agrees_on(self, *matrices: Tensor) -> bool:
        """Whether all processes seem to have the same matrices, each column up to its rounding."""
        if self.size == 1:
            return True
        shapes = self._message.new_tensor([hash(tuple(each.shape)) % 2**40 for each in matrices])
        if self._any(shapes != self.of_first(shapes)):
            return False
        sums, sizes = torch.cat([_checksums(matrix) for matrix in matrices], 1)
        return not self._any((sums - self.of_first(sums)).abs() > 1e-6 * sizes)

    def _any(self, flags: Tensor) -> bool:
        """Whether any process has any of its flags set."""
        return bool(self.summed(flags.any().double()))


def is_alive(group: Any) -> bool:
    """Whether this process group has not been destroyed."""
    try:
        dist.get_process_group_ranks(group)
    except (KeyError, ValueError):
        return False
    return True


def _checksums(matrix: Tensor) -> Tensor:
    """For each column, a sum that changes with the order of its numbers, and their norm."""
    numbers = matrix.detach().double().nan_to_num(0, 0, 0)
    places = torch.arange(numbers.shape[-2], dtype=torch.float64, device=numbers.device)
    sums = places.square().cos() @ numbers
    return torch.stack([sums.flatten(), numbers.norm(dim=-2).flatten()])

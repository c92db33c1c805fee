"""A step's tasks spread over processes, with the gradients that one process would find."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from fastvrf import _distributed as distributed
from fastvrf.data import Episode
from fastvrf.methods.method import Method
from fastvrf.nn.metavrf.context import TaskContext


def own_tasks(indices: range) -> range:
    """Return this process's share of a step's tasks.

    A process with none repeats the first at no weight, and so joins in every exchange.
    """
    return distributed.shard(indices) or indices[:1]


def sharded(model: Method, tasks: int) -> nn.Module:
    """Wrap the model to map ``own_tasks`` to losses whose mean over processes is the batch's."""
    return DistributedDataParallel(_Shard(model, tasks), find_unused_parameters=True)


class _Shard(nn.Module):
    """Runs the model on one process's tasks, but its recurrences over the whole batch."""

    def __init__(self, model: Method, tasks: int) -> None:
        super().__init__()
        self.model = model
        self.tasks = tasks
        self.own = own_tasks(range(tasks))
        self.share = len(distributed.shard(range(tasks))) / tasks
        self.contexts = [module for module in model.modules() if isinstance(module, TaskContext)]
        # Some methods leave parameters unused. Where none does, DDP would warn of the search.
        self.unused = nn.Parameter(next(model.parameters()).new_zeros(()))

    def forward(self, episode: Episode) -> dict[str, Tensor]:
        with ExitStack() as hooks:
            for context in self.contexts:
                hooks.enter_context(context.register_forward_pre_hook(self._gather))
                hooks.enter_context(context.register_forward_hook(self._keep_own))
            losses = self.model(episode).losses
        return {name: self.share * distributed.size() * loss for name, loss in losses.items()}

    def _gather(self, context: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        """Return the whole batch's inputs, in order: each process's rows, among zeros, summed."""
        rows = arguments[0].unflatten(0, (len(self.own), -1))  # [own tasks, turns, ..., d]
        around = (self.own.start, self.tasks - self.own.stop)
        placed = F.pad(rows if self.share else 0 * rows, (0, 0) * (rows.ndim - 1) + around)
        return _Sum.apply(placed).flatten(0, 1)

    def _keep_own(self, context: nn.Module, arguments: tuple[Tensor], states: Tensor) -> Tensor:
        """Cut the context's output for the whole batch down to this process's tasks."""
        return states.unflatten(0, (self.tasks, -1))[self.own.start : self.own.stop].flatten(0, 1)


class _Sum(torch.autograd.Function):
    """A sum over processes. Every process's loss depends on it, so its gradient is one too."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return distributed.summed(tensor.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)

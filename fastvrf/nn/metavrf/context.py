"""What MetaVRF's posterior remembers of other tasks."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

STATE_BOUND = 2.0  # a task adds at most 1, so the state stays of the size of the cell's input


def softly_bounded(values: Tensor, bound: Tensor) -> Tensor:
    """Squash values to within ± ``bound``. Small ones hardly change, and all keep a slope."""
    return bound * (values / bound).tanh()


class TaskContext(nn.Module, ABC):
    """A recurrence over tasks, from ``[..., d]`` to ``[..., outputs]``.

    In training it runs over the tasks in order, and its last state starts the next call. In
    evaluation every task takes one step from that state, so that no task depends on another.
    """

    outputs: int

    def forward(self, inputs: Tensor) -> Tensor:
        tasks = inputs.reshape(-1, inputs.shape[-1])
        if self.training and len(tasks):
            _refuse_recomputation()
            states = self._in_order(tasks)
        else:
            states = self._each_alone(tasks)
        return states.reshape(*inputs.shape[:-1], self.outputs)

    @abstractmethod
    def _each_alone(self, tasks: Tensor) -> Tensor:
        """Take one step from the saved state for each task, ``[T, d]``."""

    @abstractmethod
    def _in_order(self, tasks: Tensor) -> Tensor:
        """Run over the tasks and save the last state, which must stay finite if a task is not."""


class ContextCell(TaskContext):
    """Eq. 13: c = forget ⊙ c + admit ⊙ candidate, with gates that see e and c.

    A gate that stops forgetting would let c grow with every task, so c is bounded.
    """

    state: Tensor  # [d]
    _bound: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.outputs = width
        self._bound = nn.Buffer(torch.tensor(STATE_BOUND))
        self.from_input = nn.Linear(width, 3 * width)  # forget, admit, candidate
        self.from_state = nn.Linear(width, 2 * width, bias=False)  # forget, admit
        self.state = nn.Buffer(torch.zeros(width))

    def _each_alone(self, tasks: Tensor) -> Tensor:
        gates, candidates = self._read(tasks)
        return self._update(self.state, gates + self.from_state(self.state), candidates)

    def _in_order(self, tasks: Tensor) -> Tensor:
        gates, candidates = self._read(tasks)
        unusable = candidates.isnan()
        gates = gates.nan_to_num(torch.inf)
        candidates = candidates.nan_to_num(0)
        state = self.state.clone()  # the buffer is overwritten before the backward pass reads it
        states = []
        for gate, candidate, skip in zip(gates, candidates, unusable, strict=True):
            updated = self._update(state, gate.addmv(self.from_state.weight, state), candidate)
            state = state.where(skip, updated)
            states.append(state)
        self.state.copy_(state.detach())
        return torch.stack(states)

    def _read(self, tasks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tasks' share of the two gates, and their candidates."""
        gates, candidates = self.from_input(tasks).split([2 * self.outputs, self.outputs], -1)
        return gates, candidates.tanh()

    def _update(self, state: Tensor, gates: Tensor, candidate: Tensor) -> Tensor:
        """Return the next state, bounded: forget gate · state + input gate · candidate."""
        forget, admit = gates.sigmoid().chunk(2, -1)
        return self._bounded(torch.addcmul(forget * state, admit, candidate))

    def _bounded(self, state: Tensor) -> Tensor:
        return softly_bounded(state, self._bound)


class BidirectionalLSTM(TaskContext):
    """Two ordinary LSTMs, one in each direction, whose outputs are joined.

    ``lstm`` only holds the weights. Called on a GPU it would go to cuDNN, which has no derivative
    in evaluation mode, and no second derivative.
    """

    state: Tensor  # [hidden and cell, direction, 1, d]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.outputs = 2 * width
        self.lstm = nn.LSTM(width, width, bidirectional=True)
        self.state = nn.Buffer(torch.zeros(2, 2, 1, width))

    def _each_alone(self, tasks: Tensor) -> Tensor:
        gates = self._read(tasks.expand(2, -1, -1))
        hidden, _ = _lstm_step(gates, self._stacked("weight_hh"), *self.state.clone())
        return torch.cat(hidden.unbind(), -1)

    def _in_order(self, tasks: Tensor) -> Tensor:
        tasks = tasks.nan_to_num(0, 0, 0)
        weight = self._stacked("weight_hh")
        hidden, cell = self.state.clone()
        steps = []
        for gates in self._read(torch.stack([tasks, tasks.flip(0)])).split(1, 1):
            hidden, cell = _lstm_step(gates, weight, hidden, cell)
            steps.append(hidden)
        self.state.copy_(torch.stack([hidden, cell]).detach())
        ahead, behind = torch.cat(steps, 1)
        return torch.cat([ahead, behind.flip(0)], -1)

    def _read(self, tasks: Tensor) -> Tensor:
        """Map tasks, ``[direction, T, d]``, to their share of the gates, ``[..., 4 d]``."""
        # Added before they are stacked: otherwise torch 2.14 gives both biases one gradient tensor.
        biases = zip(
            self._of_each_direction("bias_ih"), self._of_each_direction("bias_hh"), strict=True
        )
        bias = torch.stack([first + second for first, second in biases])
        return bias[:, None].baddbmm(tasks, self._stacked("weight_ih").mT)

    def _stacked(self, name: str) -> Tensor:
        return torch.stack(self._of_each_direction(name))

    def _of_each_direction(self, name: str) -> list[Tensor]:
        """Return the LSTM's forward and reverse parameters of this name."""
        return [getattr(self.lstm, f"{name}_l0{way}") for way in ("", "_reverse")]


def _lstm_step(
    gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    admit, forget, candidate, emit = (gates + hidden @ weight.mT).chunk(4, -1)
    cell = torch.addcmul(forget.sigmoid() * cell, admit.sigmoid(), candidate.tanh())
    return emit.sigmoid() * cell.tanh(), cell


def _refuse_recomputation() -> None:
    """Refuse to run within a backward pass, which would start from the updated state."""
    if not torch.compiler.is_compiling() and ModuleTracker().is_bw:
        raise RuntimeError(
            "MetaVRFHead updates its state in training mode, so it cannot be recomputed in a "
            "backward pass; checkpoint the backbone alone"
        )


CONTEXTS: dict[str, type[ContextCell | BidirectionalLSTM] | None] = {
    "cell": ContextCell,
    "bilstm": BidirectionalLSTM,
    "none": None,
}

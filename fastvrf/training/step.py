"""One optimizer step. It works on fixed buffers and reads nothing back, so it can be captured."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fastvrf import _distributed as distributed
from fastvrf.data import Episode
from fastvrf.methods.method import Method
from fastvrf.methods.placement import for_module
from fastvrf.runs.checkpoint import StepState
from fastvrf.runs.config import TrainingConfig
from fastvrf.runs.digests import Weights
from fastvrf.training.optimizers import build_optimizers
from fastvrf.training.sharded import sharded

Work = Callable[[], None]

WARM_UP_CALLS = 3  # kernels compile, and the optimizer makes its state, before a capture


class Step:
    """Trains ``model`` on one batch of tasks a call; among other processes, on its ``own_tasks``.

    Args:
        wrap: is given the step's device work, and returns what to call in its place.
    """

    def __init__(
        self, model: Method, config: TrainingConfig, wrap: Callable[[Work], Work] | None = None
    ) -> None:
        self.model = model
        self.bf16 = config.bf16
        self.clip = config.clip
        self.device = next(model.parameters()).device
        self.episode: Episode | None = None
        self.totals: dict[str, Tensor] = {}
        self.calls = 0
        self.optimizers = build_optimizers(model, config, self.device, wrap is CudaGraph)
        self.sharded = sharded(model, config.batch_size) if distributed.size() > 1 else None
        self.work = wrap(self._work) if wrap else self._work

    def __call__(self, episode: Episode, rate: float) -> None:
        """Take one step on these tasks, at this learning rate."""
        if self.episode is None:
            self.episode = Episode(
                *(for_module(self.model, part.new_empty(part.shape)) for part in episode)
            )
        for buffer, part in zip(self.episode, episode, strict=True):
            buffer.copy_(part)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"].fill_(rate * group["factor"])
        self.work()
        self.calls += 1

    def running_losses(self) -> dict[str, float]:
        """Return each loss's mean since ``mean_losses`` was last called."""
        return {name: total.item() / self.calls for name, total in self.totals.items()}

    def mean_losses(self) -> dict[str, float]:
        """Return each loss's mean, and start a new one. It waits for the device."""
        means = self.running_losses()
        for total in self.totals.values():
            total.zero_()
        self.calls = 0
        return means

    def is_finite(self) -> bool:
        """Return whether all processes' weights and losses are finite. It waits for the device."""
        state = self.model.state_dict(keep_vars=True).values()
        changing = [w for w in state if isinstance(w, Tensor) and not _is_frozen(w)]
        finite = torch.stack([part.isfinite().all() for part in [*self.totals.values(), *changing]])
        return not distributed.largest(not finite.all())[0]

    def weights(self) -> Weights:
        """Return the ``state_dict``, with a copy of whatever a step can change."""
        named = self.model.state_dict(keep_vars=True)
        return {name: _snapshot(value) for name, value in named.items()}

    def state(self) -> StepState:
        """Return a copy of the optimizers' state and the losses. It waits for the device."""
        names: dict[Tensor, str] = {weight: name for name, weight in self.model.named_parameters()}
        moments = {
            f"{names[weight]}/{key}": moment.clone()
            for optimizer in self.optimizers
            for weight, state in optimizer.state.items()
            for key, moment in state.items()
        }
        totals = {name: total.item() for name, total in self.totals.items()}
        return StepState(moments, totals, self.calls)

    def restore(self, weights: Weights, state: StepState) -> None:
        """Load a checkpoint's weights and state, before the first step."""
        self.model.load_state_dict(weights)
        owners = {
            weight: optimizer
            for optimizer in self.optimizers
            for group in optimizer.param_groups
            for weight in group["params"]
        }
        for path, moment in state.moments.items():
            name, key = path.rsplit("/", 1)
            weight = self.model.get_parameter(name)
            # Fused AdamW needs a moment to have its weight's strides.
            blank = torch.empty_like(weight if moment.ndim else moment, device=self.device)
            owners[weight].state[weight][key] = blank.copy_(moment)
        self.totals = {k: torch.tensor(v, device=self.device) for k, v in state.totals.items()}
        self.calls = state.calls

    def _work(self) -> None:
        """Do the part of a step that runs on the device: forward, backward and update."""
        self.model.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            losses = self.sharded(self.episode) if self.sharded else self.model(self.episode).losses
        torch.autograd.backward(list(losses.values()))
        if self.clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
        for optimizer in self.optimizers:
            optimizer.step()
        for name, loss in losses.items():
            if name not in self.totals:
                self.totals[name] = torch.zeros_like(loss)
            self.totals[name] += distributed.mean(loss.detach())


def _snapshot(value: Any) -> Any:
    """Copy an entry of a ``state_dict``, unless it is frozen. Extra state may be any object."""
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    return value.detach() if _is_frozen(value) else value.detach().clone()


def _is_frozen(weight: Tensor) -> bool:
    return isinstance(weight, nn.Parameter) and not weight.requires_grad


class CudaGraph:
    """Does ``work`` once a call: at first as it is, and then by replaying a capture of it."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        if self.calls < WARM_UP_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.work()
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            if self.calls == WARM_UP_CALLS:
                with torch.cuda.graph(self.graph, stream=self.stream):  # records, and runs nothing
                    self.work()
            self.graph.replay()
        self.calls += 1

"""The training loop: its schedule, and its guard on the last good weights."""

import math
import time
from collections.abc import Callable

import torch

from fastvrf.data.episodes import Tasks
from fastvrf.methods.method import Method
from fastvrf.training.config import Config
from fastvrf.training.runs import Checkpoint, Progress
from fastvrf.training.step import CudaGraph, Step

WARM_UP = 0.05  # of the run
STEPS_PER_READ = 50  # between reads of the loss from the device
SECONDS_PER_SAVE = 30.0

Report = Callable[[float, dict[str, float]], None]  # the fraction done, and the latest mean losses


def one_cycle(done: float) -> float:
    """The learning rate over its peak: a short rise from a tenth, then a line down to zero."""
    return min(0.1 + 0.9 * done / WARM_UP, (1 - done) / (1 - WARM_UP))


def train(
    model: Method,
    tasks: Tasks,
    config: Config,
    *,
    save: Callable[[Checkpoint], None] = lambda checkpoint: None,
    report: Report = lambda done, losses: None,
    graph: bool = False,
) -> Progress:
    """Train to the end of the budget, a Ctrl-C or a loss that is not finite.

    In each case ``model`` is left with the last good weights, and ``save`` is given them. It is
    also called after the first step, and then at intervals.
    """
    trainer = _Trainer(model.train(), tasks, config, graph)
    try:
        status = trainer.run(save, report)
    except KeyboardInterrupt:
        status = "interrupted"
    weights, progress = trainer.good
    progress = progress._replace(status=status)
    save(Checkpoint(weights, progress))
    model.load_state_dict(weights)
    return progress


class _Trainer:
    def __init__(self, model: Method, tasks: Tasks, config: Config, graph: bool) -> None:
        self.model, self.tasks, self.config = model, tasks, config
        self.step = Step(model, config, CudaGraph if graph else None)
        self.steps, self.losses, self.start = 0, dict[str, float](), time.perf_counter()
        self.good = self._snapshot()

    def run(self, save: Callable[[Checkpoint], None], report: Report) -> str:
        config, saved_at = self.config, -math.inf
        while (done := self._done()) < 1:
            # Weights count as good once a step from them has had a finite loss.
            candidate = self._snapshot() if self.steps % STEPS_PER_READ == 0 else None
            indices = range(self.steps * config.tasks, (self.steps + 1) * config.tasks)
            episode = self.model._batch(
                self.tasks, config.shape, config.seed, indices, config.augment
            )
            self.step(
                episode,
                config.learning_rate * (1 if config.schedule == "constant" else one_cycle(done)),
            )
            self.steps += 1
            if candidate is not None and not self._accept(candidate):
                return "diverged"
            if self._seconds() - saved_at >= SECONDS_PER_SAVE:
                save(self.good)
                saved_at = self._seconds()
            report(min(self._done(), 1), self.losses)
        return "finished" if self._accept(self._snapshot()) else "diverged"

    def _accept(self, candidate: Checkpoint) -> bool:
        if self.step.calls:
            self.losses = self.step.mean_losses()
        finite = torch.stack([weight.isfinite().all() for weight in candidate.weights.values()])
        if not (math.isfinite(sum(self.losses.values())) and finite.all()):
            return False
        self.good = candidate
        return True

    def _snapshot(self) -> Checkpoint:
        weights = {name: weight.clone() for name, weight in self.model.state_dict().items()}
        if self.step.device.type != "cpu":
            torch.accelerator.synchronize(self.step.device)  # so that the clock counts queued steps
        return Checkpoint(weights, Progress("training", self.steps, self._seconds()))

    def _done(self) -> float:
        if self.config.minutes is not None:
            return self._seconds() / (60 * self.config.minutes)
        assert self.config.steps is not None
        return self.steps / self.config.steps

    def _seconds(self) -> float:
        return time.perf_counter() - self.start

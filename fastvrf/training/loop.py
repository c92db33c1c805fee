"""The training loop: its schedule, its validations, and its guard on the last good weights."""

import math
import time
from collections.abc import Callable

import torch

from fastvrf.data.episodes import Tasks, uniforms
from fastvrf.methods.method import Method
from fastvrf.training.config import Config
from fastvrf.training.metrics import Record, best_validation
from fastvrf.training.runs import Progress
from fastvrf.training.snapshot import Snapshot, Weights
from fastvrf.training.step import CudaGraph, Step
from fastvrf.training.validation import Validation

WARM_UP = 0.05  # of the run
STEPS_PER_READ = 50  # between reads of the loss from the device
SECONDS_PER_SAVE = 30.0
DRAWS = 2**32  # the random stream that seeds each step; the data sets' streams are small numbers

Report = Callable[[float, dict[str, float]], None]  # the fraction done, and the latest figures


def one_cycle(done: float) -> float:
    """The learning rate over its peak: a short rise from a tenth, then a line down to zero."""
    return min(0.1 + 0.9 * done / WARM_UP, (1 - done) / (1 - WARM_UP))


def train(
    model: Method,
    tasks: Tasks,
    config: Config,
    *,
    validation: Validation | None = None,
    start: Snapshot | None = None,
    save: Callable[[Snapshot], None] = lambda snapshot: None,
    report: Report = lambda done, losses: None,
    graph: bool = False,
) -> Progress:
    """Train to the end of the budget, a Ctrl-C or a loss that is not finite.

    In each case ``save`` is given the last good state, and ``model`` is left with its kept weights.
    ``save`` is also called after the first step, after each validation, and at intervals.
    """
    trainer = _Trainer(model.train(), tasks, config, validation, graph)
    if start is not None:
        trainer.restore(start)
    try:
        status = trainer.run(save, report)
    except KeyboardInterrupt:
        status = "interrupted"
    last = trainer.good._replace(progress=trainer.good.progress._replace(status=status))
    save(last)
    model.load_state_dict(last.kept.weights)
    return last.progress


class _Trainer:
    def __init__(
        self,
        model: Method,
        tasks: Tasks,
        config: Config,
        validation: Validation | None,
        graph: bool,
    ) -> None:
        self.model, self.tasks, self.config, self.validation = model, tasks, config, validation
        self.step = Step(model, config, CudaGraph if graph else None)
        self.steps, self.seconds, self.rate = 0, 0.0, 0.0
        self.best: Weights = {}
        self.records: list[Record] = []
        self.shown: dict[str, float] = {}
        self.good = self._snapshot()

    def restore(self, start: Snapshot) -> None:
        self.model.load_state_dict(start.weights)
        self.step.restore(start.step)
        _, self.steps, self.seconds = start.progress
        self.best, self.records = start.best, list(start.records)
        self.good = self._snapshot()

    def run(self, save: Callable[[Snapshot], None], report: Report) -> str:
        self.origin = time.perf_counter() - self.seconds
        candidate: Snapshot | None = self.good
        save_at = -math.inf
        while self._done() < 1:
            passed = self._validations_due()
            self._advance()
            if candidate is not None:  # weights are good once a step from them has a finite loss
                if not self.step.is_finite():
                    return "diverged"
                self.good = candidate
                if candidate.progress.seconds >= save_at:
                    save(candidate)
                    save_at = self.seconds + SECONDS_PER_SAVE
            report(min(self._done(), 1), self.shown)
            validates, ends = self._validations_due() > passed, self._done() >= 1
            if validates:
                save_at = self.seconds
            logs = validates or ends or self.steps == 1 or self.steps % STEPS_PER_READ == 0
            candidate = None
            if logs or self.seconds >= save_at:
                if not self.step.is_finite():
                    return "diverged"
                if logs:
                    self._log_losses()
                if validates and not self._validate() and ends:
                    return "diverged"
                candidate = self._snapshot()
        self.good = candidate or self.good
        return "finished"

    def _advance(self) -> None:
        config, device = self.config, self.step.device
        seed = int(2**53 * uniforms(config.seed, DRAWS, range(self.steps, self.steps + 1), 1))
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        indices = range(self.steps * config.tasks, (self.steps + 1) * config.tasks)
        episode = self.model._batch(self.tasks, config.shape, config.seed, indices, config.augment)
        share = 1 if config.schedule == "constant" else one_cycle(self._done())
        self.rate = config.learning_rate * share
        self.step(episode, self.rate)
        self.steps += 1
        self.seconds = time.perf_counter() - self.origin

    def _log_losses(self) -> None:
        losses = self.step.mean_losses()
        self._log(losses=losses, learning_rate=self.rate)
        self.shown |= losses

    def _validate(self) -> bool:
        assert self.validation is not None
        began = time.perf_counter()
        if score := self.validation.score(self.model):
            self._log(validation=score)
            self.shown["validation"] = next(iter(score.values()))
            if best_validation(self.records) is self.records[-1]:
                self.best = self._weights()
        self.origin += time.perf_counter() - began
        return score is not None

    def _log(self, **figures: object) -> None:
        self.records.append({"step": self.steps, "seconds": self.seconds} | figures)

    def _snapshot(self) -> Snapshot:
        progress = Progress("training", self.steps, self.seconds)
        return Snapshot(self._weights(), progress, self.step.state(), self.best, (*self.records,))

    def _weights(self) -> Weights:
        return {name: weight.clone() for name, weight in self.model.state_dict().items()}

    def _done(self, parts: int = 1) -> float:
        if self.config.minutes is not None:
            return parts * (self.seconds / (60 * self.config.minutes))
        assert self.config.steps is not None
        return parts * self.steps / self.config.steps

    def _validations_due(self) -> int:
        count = self.config.validations if self.validation else 0
        return min(count, int(self._done(count)))

"""The training loop: its schedule, its validations, and its guard on the last good weights."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from fastvrf import _distributed as distributed
from fastvrf.data.episodes import Tasks, uniforms
from fastvrf.data.generators import seed_generators, seeded
from fastvrf.methods.method import Method
from fastvrf.runs.checkpoint import Checkpoint, Weights
from fastvrf.runs.config import Config
from fastvrf.runs.folder import Progress
from fastvrf.runs.metrics import Record, best_validation
from fastvrf.training.sharded import own_tasks
from fastvrf.training.step import CudaGraph, Step
from fastvrf.training.validation import Validation

WARM_UP = 0.05  # of the run
STEPS_PER_READ = 50  # between reads of the loss from the device
SECONDS_PER_SAVE = 30.0
DRAWS = 2**32  # the random stream that seeds each step; the data sets' streams are small numbers
ITEMS = 2**33  # among several processes, the one that seeds a Dataset's own distortions

Report = Callable[["Clock", Callable[[], dict[str, float]]], None]  # that reads the latest figures
Callback = Callable[[Record], object]
Save = Callable[[Checkpoint], None]


class Clock:
    def __init__(self, config: Config, steps: int = 0, seconds: float = 0.0) -> None:
        self.config, self.steps, self.seconds = config, steps, seconds
        self.stopped = False
        self._origin = time.perf_counter() - seconds

    def tick(self, stop: bool) -> None:
        """Count a step. If any process wishes to stop, all have ``stopped``."""
        self.steps += 1
        self.seconds, stopped = distributed.largest(time.perf_counter() - self._origin, stop)
        self.stopped = bool(stopped)

    @contextmanager
    def paused(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._origin += time.perf_counter() - began

    def done(self, parts: int = 1) -> float:
        """How many of the budget's equal parts are spent."""
        if self.config.minutes is not None:
            return parts * min(1, self.seconds / (60 * self.config.minutes))
        assert self.config.steps is not None
        return parts * self.steps / self.config.steps


def one_cycle(done: float) -> float:
    """The learning rate over its peak: a short rise from a tenth, then a line down to zero."""
    return min(0.1 + 0.9 * done / WARM_UP, (1 - done) / (1 - WARM_UP))


def train(
    model: Method,
    tasks: Tasks,
    config: Config,
    *,
    validation: Validation | None = None,
    start: Checkpoint | None = None,
    save: Save = lambda checkpoint: None,
    report: Report | None = None,
    log: Callback = lambda record: None,
    stop: Callable[[], bool] = lambda: False,
    graph: bool = False,
) -> Progress:
    """Train to the end of the budget, a ``stop``, a Ctrl-C or a loss that is not finite.

    In each case ``save`` is given the last good state, and ``model`` is left with its kept weights.
    ``save`` is also called after the first step, after each validation, and at intervals.
    """
    model.train()
    step = Step(model, config, CudaGraph if graph else None)
    loop = _Loop(step, tasks, config, validation, start, log)
    try:
        with seeded(config.seed, step.device):
            status = loop.run(save, report, stop)
    except KeyboardInterrupt:
        status = "interrupted"
    last = loop.good._replace(progress=loop.good.progress._replace(status=status))
    save(last)
    model.load_state_dict(last.kept.weights)
    return last.progress


class _Loop:
    def __init__(
        self,
        step: Step,
        tasks: Tasks,
        config: Config,
        validation: Validation | None,
        start: Checkpoint | None,
        log: Callback,
    ) -> None:
        self.log = log
        self.step, self.tasks, self.config, self.validation = step, tasks, config, validation
        self.best: Weights = start.best if start else {}
        self.records: list[Record] = list(start.records) if start else []
        self.validated: dict[str, float] = {}
        if start:
            step.restore(start.weights, start.step)
        self.clock = Clock(config, *start.progress[1:]) if start else Clock(config)
        self.good = self._checkpoint()

    def run(self, save: Save, report: Report | None, stop: Callable[[], bool]) -> str:
        clock, save_at = self.clock, -math.inf
        candidate: Checkpoint | None = self.good  # good, once a step from it has had a finite loss
        while clock.done() < 1 and not clock.stopped:
            validated = self._validations_due()
            rate = self._advance()
            clock.tick(stop())
            if candidate:
                if not self.step.is_finite():
                    return "diverged"
                self.good = candidate
                if candidate.progress.seconds >= save_at:
                    save(candidate)
                    save_at = clock.seconds + SECONDS_PER_SAVE
            if report:
                report(clock, self._figures)
            if validates := self._validations_due() > validated:
                save_at = clock.seconds
            logs = validates or clock.done() == 1 or clock.steps == 1
            logs = logs or clock.steps % STEPS_PER_READ == 0
            candidate = None
            if logs or clock.stopped or clock.seconds >= save_at:
                if not self.step.is_finite() or (logs and not self._measure(rate, validates)):
                    return "diverged"
                candidate = self._checkpoint()
        self.good = candidate or self.good
        return "finished" if clock.done() == 1 else "interrupted"

    def _advance(self) -> float:
        """Take the next step, and give its learning rate."""
        config, steps, device = self.config, self.clock.steps, self.step.device
        shared = distributed.size() > 1
        _seed_step(config, steps, ITEMS + distributed.rank() if shared else DRAWS, device)
        indices = own_tasks(range(steps * config.tasks, (steps + 1) * config.tasks))
        model, seed = self.step.model, config.seed
        episode = model._batch(self.tasks, config.shape, seed, indices, config.augment)
        if shared:  # processes share their draws, as one process's tasks do, but not dropout's
            _seed_step(config, steps, DRAWS + (distributed.rank() if config.dropout else 0), device)
        share = 1 if config.schedule == "constant" else one_cycle(self.clock.done())
        self.step(episode, config.learning_rate * share)
        if steps + 1 == config.steps and device.type != "cpu":
            torch.accelerator.synchronize(device)  # so that the clock counts queued steps
        return config.learning_rate * share

    def _measure(self, rate: float, validates: bool) -> bool:
        """Log the losses, and perhaps a validation. False if the final weights cannot be scored."""
        now = {"step": self.clock.steps, "seconds": self.clock.seconds}
        losses = self.step.mean_losses()
        self._record(now | {"losses": losses, "learning_rate": rate})
        if not (validates and self.validation):
            return True
        with self.clock.paused():
            score = self.validation.score(self.step.model)
        if score is None:  # training goes on for as long as its own loss is finite
            return self.clock.done() < 1
        self._record(now | {"validation": score})
        self.validated = {f"validation at step {self.clock.steps}": next(iter(score.values()))}
        if best_validation(self.records) is self.records[-1]:
            self.best = self.step.weights()
        return True

    def _record(self, record: Record) -> None:
        self.records.append(record)
        with self.clock.paused():
            self.log(copy.deepcopy(record))

    def _figures(self) -> dict[str, float]:
        """The losses since the last record, this step's among them. It waits for the device."""
        return self.step.running_losses() | self.validated

    def _checkpoint(self) -> Checkpoint:
        step, progress = self.step, Progress("training", self.clock.steps, self.clock.seconds)
        return Checkpoint(step.weights(), progress, step.state(), self.best, tuple(self.records))

    def _validations_due(self) -> int:
        return int(self.clock.done(self.config.validations)) if self.validation else 0


def _seed_step(config: Config, step: int, stream: int, device: torch.device) -> None:
    seed = int(2**53 * uniforms(config.seed, stream, range(step, step + 1), 1))
    seed_generators(seed, device)

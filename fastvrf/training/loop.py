"""The training loop: its schedule, its validations, and its guard on the last good weights."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from fastvrf import _distributed as distributed
from fastvrf.data.episodes import Episode, Tasks
from fastvrf.data.generators import indexed_uniforms, seed_generators, seeded
from fastvrf.methods.method import Method
from fastvrf.methods.precision import at_precision
from fastvrf.runs.checkpoint import Checkpoint
from fastvrf.runs.config import TrainingConfig
from fastvrf.runs.digests import Weights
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
    """Counts a training's steps and seconds against its budget."""

    def __init__(self, config: TrainingConfig, steps: int = 0, seconds: float = 0.0) -> None:
        self.config = config
        self.steps = steps
        self.seconds = seconds
        self.stopped = False
        self._origin = time.perf_counter() - seconds

    def tick(self, stop: bool) -> None:
        """Count a step. If any process wishes to stop, all have ``stopped``."""
        self.steps += 1
        self.seconds, stopped = distributed.largest(time.perf_counter() - self._origin, stop)
        self.stopped = bool(stopped)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the block's time out of the count."""
        began = time.perf_counter()
        yield
        self._origin += time.perf_counter() - began

    def done(self, parts: int = 1) -> float:
        """Return how many of the budget's equal parts are spent."""
        if self.config.minutes is not None:
            return parts * min(1, self.seconds / (60 * self.config.minutes))
        assert self.config.steps is not None
        return parts * self.steps / self.config.steps


def one_cycle(done: float) -> float:
    """Return the learning rate over its peak: a short rise from a tenth, then a line to zero."""
    return min(0.1 + 0.9 * done / WARM_UP, (1 - done) / (1 - WARM_UP))


def train(
    model: Method,
    tasks: Tasks,
    config: TrainingConfig,
    *,
    validation: Validation | None = None,
    start: Checkpoint | None = None,
    save: Save = lambda checkpoint: None,
    report: Report | None = None,
    log: Callback = lambda record: None,
    stop: Callable[[], bool] = lambda: False,
    graph: bool = False,
    has_dropout: bool = False,
) -> Checkpoint:
    """Train to the end of the budget, a ``stop``, a Ctrl-C or a loss that is not finite.

    In each case the last good state is saved and returned, and ``model`` is left with its kept
    weights. ``save`` is also called after the first step, after each validation, and at intervals.
    A model that ``has_dropout`` gets other random numbers in each process.
    """
    model.train()
    step = Step(model, config, CudaGraph if graph else None)
    loop = _Loop(step, tasks, config, validation, start, log, has_dropout)
    model.turns = config.turns
    try:
        with seeded(config.seed, step.device), at_precision(model, config.precision):
            status = loop.run(save, report, stop)
    except KeyboardInterrupt:
        status = "interrupted"
    finally:
        model.turns = 1
    last = loop.good._replace(progress=loop.good.progress._replace(status=status))
    save(last)
    model.load_state_dict(last.kept.weights)
    return last


class _Loop:
    """The state of one training between its steps. ``good`` is the last that is known to be."""

    def __init__(
        self,
        step: Step,
        tasks: Tasks,
        config: TrainingConfig,
        validation: Validation | None,
        start: Checkpoint | None,
        log: Callback,
        has_dropout: bool,
    ) -> None:
        self.step = step
        self.tasks = tasks
        self.config = config
        self.validation = validation
        self.log = log
        self.has_dropout = has_dropout
        self.best: Weights = start.best if start else {}
        self.records: list[Record] = list(start.records) if start else []
        self.validated: dict[str, float] = {}
        if start:
            step.restore(start.weights, start.step)
        self.clock = Clock(config, *start.progress[1:]) if start else Clock(config)
        self.good = self._current_checkpoint()

    def run(self, save: Save, report: Report | None, stop: Callable[[], bool]) -> str:
        """Take steps until the training ends, and return its status."""
        clock = self.clock
        save_at = -math.inf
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
            validates = self._validations_due() > validated
            if validates:
                save_at = clock.seconds
            is_first_or_last = clock.steps == 1 or clock.done() == 1
            logs = validates or is_first_or_last or clock.steps % STEPS_PER_READ == 0
            candidate = None
            if logs or clock.stopped or clock.seconds >= save_at:
                if not self.step.is_finite() or (logs and not self._measure(rate, validates)):
                    return "diverged"
                candidate = self._current_checkpoint()
        self.good = candidate or self.good
        return "finished" if clock.done() == 1 else "interrupted"

    def _advance(self) -> float:
        """Take the next step, and return its learning rate."""
        config = self.config
        episode = self._draw_batch()
        share = 1 if config.schedule == "constant" else one_cycle(self.clock.done())
        self.step(episode, config.learning_rate * share)
        if self.clock.steps + 1 == config.steps and self.step.device.type != "cpu":
            torch.accelerator.synchronize(self.step.device)  # so that the clock counts queued steps
        return config.learning_rate * share

    def _draw_batch(self) -> Episode:
        """Draw this process's tasks for the next step, and leave the generators seeded for it."""
        config = self.config
        seed_stream = partial(_seed_step, config, self.clock.steps, self.step.device)
        is_shared = distributed.size() > 1
        seed_stream(ITEMS + distributed.rank() if is_shared else DRAWS)
        first = self.clock.steps * config.batch_size
        indices = own_tasks(range(first, first + config.batch_size))
        episode = self.step.model.training_batch(
            self.tasks, config.shape, config.seed, indices, config.augment
        )
        if is_shared:  # processes share their draws, as one process's tasks do, but not dropout's
            seed_stream(DRAWS + distributed.rank() if self.has_dropout else DRAWS)
        return episode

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
        """Return the losses since the last record, and the last score. It waits for the device."""
        return self.step.running_losses() | self.validated

    def _current_checkpoint(self) -> Checkpoint:
        """Return the present state of the training as a checkpoint, without saving it."""
        step = self.step
        progress = Progress("training", self.clock.steps, self.clock.seconds)
        return Checkpoint(step.weights(), progress, step.state(), self.best, tuple(self.records))

    def _validations_due(self) -> int:
        """Return how many validations should have been made by now."""
        return int(self.clock.done(self.config.validations)) if self.validation else 0


def _seed_step(config: TrainingConfig, step: int, device: torch.device, stream: int) -> None:
    """Seed the global generators from the run's seed and the step, so that no state is stored."""
    seed = int(2**53 * indexed_uniforms(config.seed, stream, range(step, step + 1), 1))
    seed_generators(seed, device)

"""How far training has come, in steps and in seconds. All processes read the same."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from fastvrf.training import distributed
from fastvrf.training.config import Config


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

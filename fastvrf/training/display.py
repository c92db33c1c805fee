"""What a training shows: its length at the start, its pace soon after, and its latest losses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastvrf._progress import note, progress_bar
from fastvrf.evaluation.scoring import describe_figures
from fastvrf.runs.checkpoint import Checkpoint
from fastvrf.runs.config import TrainingConfig
from fastvrf.runs.metrics import best_validation
from fastvrf.training.loop import Clock, Report
from fastvrf.training.trainer import Trainer

SECONDS_TO_JUDGE = 3.0  # of steps after the first, which also compiles and allocates


class Monitor:
    """Follows a training from its start to its end, and may stop it. This one shows nothing."""

    def starting(self, trainer: Trainer) -> None:
        """Announce a training that has passed all of its checks."""

    @contextmanager
    def running(self) -> Iterator[Report | None]:
        """Surround the steps, and yield what to call after each."""
        yield None

    def wants_stop(self) -> bool:
        """Return whether to stop once the step in hand is saved."""
        return False

    def ended(self, last: Checkpoint) -> None:
        """Report on a training that has finished or was interrupted."""


class ProgressMonitor(Monitor):
    """Shows a training's progress on standard error."""

    def starting(self, trainer: Trainer) -> None:
        note(f"Training {type(trainer.model).__name__} for {describe_length(trainer.config)}.")

    @contextmanager
    def running(self) -> Iterator[Report | None]:
        with progress_bar("train") as show:
            yield _StepDisplay(show)

    def ended(self, last: Checkpoint) -> None:
        if best := best_validation(last.records):
            note(f"Kept step {best['step']:,}. Validation: {describe_figures(best['validation'])}")


class _StepDisplay:
    """Moves the progress bar after each step, and forecasts the training's length once."""

    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show
        self.first: tuple[int, float] | None = None  # the steps and seconds at the first call
        self.has_forecast = False

    def __call__(self, clock: Clock, figures: Callable[[], dict[str, float]]) -> None:
        self.first = self.first or (clock.steps, clock.seconds)
        steps = clock.steps - self.first[0]
        seconds = clock.seconds - self.first[1]
        can_judge = seconds >= SECONDS_TO_JUDGE or (seconds > 0 and clock.done() >= 0.1)
        if can_judge and not self.has_forecast:
            self.has_forecast = True
            note(_forecast(clock, seconds / steps))
        self.show(clock.done(), lambda: "  ".join(f"{k} {x:.4f}" for k, x in figures().items()))


def describe_length(config: TrainingConfig) -> str:
    """Word a training's budget, in steps or in time."""
    if config.steps is not None:
        return f"{config.steps:,} steps"
    assert config.minutes is not None
    return _duration(60 * config.minutes)


def _forecast(clock: Clock, pace: float) -> str:
    """Word the time that a budget of steps will take, or the steps that a budget of time will."""
    config = clock.config
    if config.steps is not None:
        length = _duration(clock.seconds + pace * (config.steps - clock.steps))
    else:
        assert config.minutes is not None
        seconds_left = max(60 * config.minutes - clock.seconds, 0)
        length = f"{clock.steps + seconds_left / pace:,.0f} steps"
    return f"At {pace:.2g} s a step, this will take about {length}."


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"

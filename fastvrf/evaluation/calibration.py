"""Temperature scaling and the expected calibration error, after Guo et al. (2017)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError
from fastvrf.evaluation import scoring
from fastvrf.evaluation.stored_run import Trial
from fastvrf.methods.method import Method

BINS = 15
MOST_LOGITS = 2**22  # that a temperature is fitted to
REACH, HALVINGS = 1e4, 24  # it is sought within this factor of the logits' deviation


class Reliability(NamedTuple):
    """Sums over the queries in each of 15 equal bins of confidence, ``[15]`` each."""

    queries: Tensor
    confidence: Tensor
    correct: Tensor

    @property
    def ece(self) -> float:
        """The mean gap between a bin's confidence and its accuracy, in percent."""
        return 100 * float((self.confidence - self.correct).abs().sum() / self.queries.sum())


class Calibration(NamedTuple):
    temperature: float
    before: Reliability  # at a temperature of 1
    after: Reliability


def calibrate(trial: Trial, model: Method, shape: TaskShape) -> Calibration:
    """Fit a temperature on validation tasks, and apply it to the tasks that the trial scores."""
    temperature = fit_temperature(*_held_out(trial, model, shape))
    episodes, seed = range(trial.protocol.episodes), trial.protocol.seed
    batches = scoring.predictions(model, trial.embedded, shape, episodes, seed)
    return Calibration(temperature, *reliabilities(batches, [1.0, temperature]))


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The likeliest T for softmax(logits / T). The likelihood is concave in 1 / T, so bisect."""
    logits = logits.cpu().double()
    gaps = logits - logits.gather(-1, labels.cpu()[..., None])
    spread = float(logits.std(-1).mean())
    if spread == 0:
        return 1.0
    low, high = spread / REACH, spread * REACH
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        too_sure = ((gaps / middle).softmax(-1) * gaps).sum() >= 0
        low, high = (middle, high) if too_sure else (low, middle)
    return math.sqrt(low * high)


def reliabilities(
    batches: Iterable[tuple[Tensor, Tensor]], temperatures: list[float]
) -> list[Reliability]:
    """One for each temperature, from one pass over batches of logits and labels."""
    totals = torch.zeros(len(temperatures), 3, BINS, dtype=torch.float64)
    for logits, labels in batches:
        logits = logits.flatten(0, -2).cpu().double()
        correct = logits.argmax(-1) == labels.flatten().cpu()
        for total, temperature in zip(totals, temperatures, strict=True):
            confidence = _finite(logits / temperature).softmax(-1).amax(-1)
            total += torch.stack(binned(confidence, correct))
    return [Reliability(*total) for total in totals]


def binned(confidence: Tensor, correct: Tensor, counts: Tensor | float = 1.0) -> Reliability:
    """``counts`` says how many queries each stands for."""
    bins = (BINS * confidence).long().clamp(max=BINS - 1)
    parts = torch.stack([torch.ones_like(confidence), confidence, correct]) * counts
    return Reliability(*parts.new_zeros(3, BINS).index_add_(1, bins, parts))


def require_classes(trial: Trial) -> None:
    if not trial.config.has_classes:
        raise InputError(f"calibration is for classes, but {trial.dataset} is regression")


def _held_out(trial: Trial, model: Method, shape: TaskShape) -> tuple[Tensor, Tensor]:
    """Logits and labels of validation tasks, numbered after those scored in case they are too."""
    require_classes(trial)
    protocol = trial.protocol
    tasks = trial.embedded if protocol.split == "val" else trial.load("val")
    shape = scoring.evaluation_shape(tasks, shape.way, shape.shot)
    if protocol.split != "val":
        tasks = scoring.embed(model, tasks)
    count = min(protocol.episodes, max(1, MOST_LOGITS // (shape.way**2 * shape.queries)))
    episodes = range(protocol.episodes, protocol.episodes + count)
    batches = scoring.predictions(model, tasks, shape, episodes, protocol.seed)
    logits, labels = map(torch.cat, zip(*batches, strict=True))
    return _finite(logits), labels


def _finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise InputError("the model's predictions are not finite; its weights are unusable")
    return logits

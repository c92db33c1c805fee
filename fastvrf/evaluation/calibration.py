"""Temperature scaling and the expected calibration error, after Guo et al. (2017)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError
from fastvrf.evaluation import scoring
from fastvrf.evaluation.stored_run import RunEvaluator
from fastvrf.methods.method import Method

CONFIDENCE_BINS = 15
MAX_LOGITS = 2**22  # that a temperature is fitted to
SEARCH_FACTOR = 1e4  # the temperature lies within this factor of the logits' standard deviation
BISECTION_STEPS = 24


class Reliability(NamedTuple):
    """The data of a reliability diagram: sums over the queries in each bin of confidence.

    Attributes:
        queries: how many there are, ``[CONFIDENCE_BINS]``.
        confidence: the sum of their largest probabilities, likewise.
        correct: how many were classified correctly, likewise.
    """

    queries: Tensor
    confidence: Tensor
    correct: Tensor

    @property
    def ece(self) -> float:
        """The expected calibration error: the mean gap of confidence and accuracy, in percent."""
        return 100 * float((self.confidence - self.correct).abs().sum() / self.queries.sum())


class Calibration(NamedTuple):
    """A fitted temperature, and the reliability of the predictions without it and with it."""

    temperature: float
    before: Reliability
    after: Reliability


def calibrate(
    evaluator: RunEvaluator, model: Method, shape: TaskShape, episodes: int
) -> Calibration:
    """Fit a temperature on validation tasks, and measure its effect on the first episodes."""
    seed = evaluator.held_out.seed
    with scoring.unchecked_solves(model):
        temperature = fit_temperature(*_validation_logits(evaluator, model, shape, episodes))
        batches = scoring.predictions(model, evaluator.embedded, shape, range(episodes), seed)
        before, after = reliabilities(batches, [1.0, temperature])
    return Calibration(temperature, before, after)


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Find the temperature T under which softmax(logits / T) makes the labels likeliest.

    The log-likelihood is concave in 1 / T, so bisection on the sign of its slope finds it.
    """
    logits = logits.cpu().double()
    above_true_class = logits - logits.gather(-1, labels.cpu()[..., None])
    spread = float(logits.std(-1).mean())
    if spread == 0:
        return 1.0
    low = spread / SEARCH_FACTOR
    high = spread * SEARCH_FACTOR
    for _ in range(BISECTION_STEPS):
        middle = math.sqrt(low * high)
        probabilities = (above_true_class / middle).softmax(-1)
        is_overconfident = (probabilities * above_true_class).sum() >= 0
        if is_overconfident:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)


def reliabilities(
    batches: Iterable[tuple[Tensor, Tensor]], temperatures: list[float]
) -> list[Reliability]:
    """Bin the predictions at each temperature, in one pass over batches of logits and labels."""
    of_batches = [_bin_batch(logits, labels, temperatures) for logits, labels in batches]
    all_sums = torch.stack(of_batches).cpu().double().sum(0)
    _require_finite(all_sums)
    return [Reliability(*sums) for sums in all_sums]


def _bin_batch(logits: Tensor, labels: Tensor, temperatures: list[float]) -> Tensor:
    """Return a batch's sums at each temperature, ``[temperatures, 3, bins]``, on its own device."""
    logits = logits.flatten(0, -2).to(torch.float32 if logits.is_mps else torch.float64)
    correct = logits.argmax(-1) == labels.flatten()
    confidences = ((logits / temperature).softmax(-1).amax(-1) for temperature in temperatures)
    return torch.stack([torch.stack(bin_by_confidence(one, correct)) for one in confidences])


def bin_by_confidence(
    confidence: Tensor, correct: Tensor, counts: Tensor | float = 1.0
) -> Reliability:
    """Sum predictions within equal bins of their confidence.

    Args:
        confidence: each prediction's largest probability, ``[m]``.
        correct: whether it is right, ``[m]``.
        counts: how many queries each prediction stands for.
    """
    bins = (CONFIDENCE_BINS * confidence.nan_to_num()).long().clamp(max=CONFIDENCE_BINS - 1)
    terms = torch.stack([torch.ones_like(confidence), confidence, correct]) * counts
    return Reliability(*terms.new_zeros(3, CONFIDENCE_BINS).index_add_(1, bins, terms))


def require_classes(evaluator: RunEvaluator) -> None:
    """Refuse a regression run, which has no probabilities to calibrate."""
    if not evaluator.config.data.has_classes:
        raise InputError(f"calibration is for classes, but {evaluator.dataset} is regression")


def validation_shape(evaluator: RunEvaluator, shape: TaskShape) -> TaskShape:
    """Return the shape that a temperature is fitted at. Refuse one that the val split lacks."""
    require_classes(evaluator)
    return scoring.evaluation_shape(evaluator.split("val"), shape.way, shape.shot)


def _validation_logits(
    evaluator: RunEvaluator, model: Method, shape: TaskShape, scored: int
) -> tuple[Tensor, Tensor]:
    """Predict on validation tasks that are not being scored, and return logits and labels."""
    shape = validation_shape(evaluator, shape)
    tasks = evaluator.embedded_split("val")
    logits_per_task = shape.way**2 * shape.queries
    count = min(scored, max(1, MAX_LOGITS // logits_per_task))
    # They follow the scored episodes, which may be of this split too.
    episodes = range(scored, scored + count)
    batches = scoring.predictions(model, tasks, shape, episodes, evaluator.held_out.seed)
    logits, labels = map(torch.cat, zip(*batches, strict=True))
    _require_finite(logits)
    return logits, labels


def _require_finite(values: Tensor) -> None:
    """Refuse logits, or sums of their probabilities, with NaN or infinity."""
    if not values.isfinite().all():
        raise InputError("the model's predictions are not finite; its weights are unusable")

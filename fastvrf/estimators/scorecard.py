"""A validation's figures, and the sentences about them that the terminal and the report share."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from fastvrf.estimators.validation import Validation
from fastvrf.tables.messages import plain_number, truncated

Z = 1.959964  # of a 95% interval
FEW_SHOTS = 10  # below which leaving one out costs a class much
MOST_SUSPECTS = 50
UNLIKELY = 0.003  # an error of three standard deviations
NO_SCORE = "no leave-one-out score, and only a rough confidence: that takes two examples a class"


class Scorecard(NamedTuple):
    """The figures of a validation. Accuracies and shares are in percent."""

    validation: Validation
    names: Sequence[str]  # of the latest call's rows

    @property
    def classes(self) -> Sequence[str] | None:
        """The classes' names, by their numbers; None for regression."""
        return self.validation.classes

    @property
    def examples(self) -> int:
        """The number of rows that were scored."""
        return round(self.validation.copies.sum())

    @property
    def metric(self) -> str:
        """The name of ``score``."""
        return "rmse" if self.classes is None else "accuracy"

    @property
    def score(self) -> float:
        """The accuracy, or the root-mean-square error."""
        if self.classes is None:
            return self.validation.rmse
        return round(100 * self.validation.accuracy, 10)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the score."""
        if self.classes is None:
            return _rmse_interval(self.validation, self.examples)
        return _wilson_interval(self.validation.accuracy, self.examples)

    @property
    def baseline(self) -> float:
        """The score of always answering the commonest class, or the mean."""
        truth = self.validation.truth
        weights = self.validation.weights
        if self.classes is None:
            squares = np.square(truth - np.average(truth, 0, weights)).mean(1)
            return self.validation.average(squares) ** 0.5
        return float(100 * np.bincount(truth, weights).max() / weights.sum())

    @property
    def r_squared(self) -> float | None:
        """The share of the targets' variance that is explained; None if they have none."""
        if self.classes is not None or not self.examples or not self.baseline:
            return None
        return 1 - (self.score / self.baseline) ** 2

    @property
    def auc(self) -> float | None:
        """The area under the ROC curve, if there are two classes and both were scored."""
        truth, predicted, confidence = self.validation[:3]
        if self.classes is None or len(self.classes) != 2 or len(np.unique(truth)) != 2:
            return None
        of_second = np.where(predicted == 1, confidence, 1 - confidence)
        return float(roc_auc_score(truth, of_second, sample_weight=self.validation.weights))

    @property
    def beats_baseline(self) -> bool:
        """Whether the score is better than ``baseline`` by over one standard error."""
        low, high = self.interval
        if self.classes is None:
            return self.baseline - self.score > (high - self.score) / Z
        return self.score - self.baseline > (self.score - low) / Z

    @property
    def neglects_rare_classes(self) -> bool:
        """Whether one class is by far the commonest, and the model answers it even more often."""
        truth, predicted = self.validation[:2]
        sizes = np.bincount(truth, self.validation.weights)
        is_unequal = sizes.max() > 2 * sizes[sizes > 0].min()
        answered = 100 * self.validation.average(predicted == sizes.argmax())
        return bool(is_unequal and answered >= self.baseline)

    @property
    def coverage(self) -> float:
        """The share of regression targets that lie within their 95% band."""
        return 100 * self.validation.average(self.validation.plausibility >= 0.05)

    @property
    def is_pessimistic(self) -> bool:
        """Whether leaving an example out takes much of its class away."""
        sizes = [result["examples"] for result in self.per_class()]
        leaves_out_of_few = self.validation.scheme in ("leave-one-out", "ten-fold")
        return leaves_out_of_few and bool(sizes) and bool(np.median(sizes) < FEW_SHOTS)

    def confusions(self) -> Counter[tuple[int, int]]:
        """The number of rows for each pair of a true and a predicted class."""
        validation = self.validation
        pairs = zip(validation.truth.tolist(), validation.predicted.tolist(), strict=True)
        counts: Counter[tuple[int, int]] = Counter()
        for pair, rows in zip(pairs, validation.copies.tolist(), strict=True):
            counts[pair] += round(rows)
        return counts

    def per_class(self) -> list[dict[str, Any]]:
        """Each scored class's size, recall and precision, which is None if it was never given."""
        if self.classes is None:
            return []
        truth = self.validation.truth
        predicted = self.validation.predicted
        copies = self.validation.copies
        sizes = np.bincount(truth, copies, len(self.classes)).tolist()
        answers = np.bincount(predicted, copies, len(self.classes)).tolist()
        hits = np.bincount(truth, copies * (truth == predicted), len(self.classes)).tolist()
        return [
            {
                "class": name,
                "examples": round(size),
                "recall": 100 * right / size,
                "precision": 100 * right / answered if answered else None,
            }
            for name, size, answered, right in zip(self.classes, sizes, answers, hits, strict=True)
            if size
        ]

    def weakest_first(self) -> list[dict[str, Any]]:
        """The results of ``per_class``, in the order of their recall."""
        return sorted(self.per_class(), key=lambda result: result["recall"])

    def suspects(self) -> list[dict[str, Any]]:
        """The examples of the latest call that are most likely mislabeled, the likeliest first.

        A classifier that does no better than the majority is no judge of labels, and names none.
        """
        validation = self.validation
        if not self.examples or (self.classes is not None and not self.beats_baseline):
            return []
        threshold = UNLIKELY if self.classes is None else validation.confidence / 2
        is_suspect = (validation.origins >= 0) & (validation.plausibility < threshold)
        order = validation.plausibility.argsort(kind="stable")
        return [self._suspect(place) for place in order[is_suspect[order]][:MOST_SUSPECTS]]

    def _suspect(self, place: int) -> dict[str, Any]:
        """The name, row number, label and prediction of one example of the validation."""
        row = int(self.validation.origins[place])
        label = self.validation.truth[place]
        prediction = self.validation.predicted[place]
        confidence = self.validation.confidence[place]
        where = {"input": self.names[row], "example": row}
        if self.classes is None:
            return where | {"label": label[0], "prediction": prediction[0], "std": confidence[0]}
        return where | {
            "label": self.classes[label],
            "prediction": self.classes[prediction],
            "confidence": confidence,
        }


def _wilson_interval(share: float, n: int) -> tuple[float, float]:
    """Wilson's interval for a share of n trials, in percent."""
    middle = share + Z**2 / (2 * n)
    half_width = Z * math.sqrt(share * (1 - share) / n + (Z / (2 * n)) ** 2)
    low = 100 * (middle - half_width) / (1 + Z**2 / n)
    high = 100 * (middle + half_width) / (1 + Z**2 / n)
    return max(low, 0.0), min(high, 100.0)


def _rmse_interval(validation: Validation, n: int) -> tuple[float, float]:
    """An interval for the error of n examples, normal in the logarithm of its mean square."""
    rmse = validation.rmse
    squares = validation.squared_errors
    deviations = squares / rmse**2 - 1 if rmse else squares
    half_width = Z * math.sqrt(validation.average(deviations**2) / max(n - 1, 1)) / 2
    return rmse * math.exp(-half_width), rmse * math.exp(half_width)


def headlines(card: Scorecard) -> Iterator[str]:
    """The score with its interval, and then what to compare it with."""
    if not card.examples:
        yield NO_SCORE
        return
    yield from _regression_headlines(card) if card.classes is None else _class_headlines(card)


def _regression_headlines(card: Scorecard) -> Iterator[str]:
    low, high = map(plain_number, card.interval)
    details = f"root mean square; 95% interval {low} to {high}"
    yield f"{card.validation.scheme} error {plain_number(card.score)} ({details})"
    yield f"always answering the mean would give {plain_number(card.baseline)}"
    if card.r_squared is not None:
        yield f"R² is {card.r_squared:.3f}, where 1 is perfect and the mean gives 0"
        if not card.beats_baseline:
            yield "the model does no better than the mean"
    yield f"{card.coverage:.1f}% of the labels lie within 1.96 std of their prediction"


def _class_headlines(card: Scorecard) -> Iterator[str]:
    scheme = card.validation.scheme
    low, high = card.interval
    yield f"{scheme} accuracy {card.score:.1f}% (95% interval {low:.1f} to {high:.1f})"
    yield f"always answering the majority class would give {card.baseline:.1f}%"
    if (auc := card.auc) is not None:
        yield f"the area under the ROC curve (AUC) is {auc:.3f}, where 1 is perfect and chance 0.5"
    if not card.beats_baseline:
        advice = "; to find the rare classes, try --balanced" if card.neglects_rare_classes else ""
        yield f"the model's accuracy is no better than the majority's{advice}"
    if card.is_pessimistic:
        yield (
            f"{scheme} is pessimistic at so few shots, for a class loses one of its few examples; "
            "fastvrf score on other labeled examples is fairer"
        )


def describe_suspect(suspect: dict[str, Any]) -> str:
    """An example's label beside the model's prediction."""
    if "std" in suspect:
        label, mean = plain_number(suspect["label"], 6), plain_number(suspect["prediction"], 6)
        return f"labeled {label}, predicted {mean} ± {plain_number(suspect['std'], 3)}"
    label = truncated(suspect["label"])
    prediction = truncated(suspect["prediction"])
    return f"labeled {label!r}, looks like {prediction!r} ({suspect['confidence']:.0%})"


def percent(value: float | None) -> str:
    """A percentage with no decimals, or a dash for none."""
    return "–" if value is None else f"{value:.0f}%"

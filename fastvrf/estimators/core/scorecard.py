"""What a user should know of a validation: how good, how sure, against what, and where it errs."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastvrf.estimators.core.predictor import Validation

Z = 1.959964  # of a 95% interval
FEW_SHOTS = 10  # below which leaving one out costs a class much
SUSPECTS = 50  # at most
UNLIKELY = 0.003  # an error of three standard deviations


class Scorecard(NamedTuple):
    validation: Validation
    classes: Sequence[str] | None  # by their numbers
    names: Sequence[str]  # of the latest call's rows

    @property
    def examples(self) -> int:
        return round(self.validation.copies.sum())

    @property
    def measure(self) -> str:
        return "rmse" if self.classes is None else "accuracy"

    @property
    def score(self) -> float:
        """Accuracy is in percent, here and below."""
        return (
            self.validation.rmse
            if self.classes is None
            else round(100 * self.validation.accuracy, 10)
        )

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's for an accuracy; for an error, normal in the logarithm of its mean square."""
        n, validation = self.examples, self.validation
        if self.classes is None:
            squares = np.square(validation.predicted - validation.truth).mean(1)
            ratios = squares / self.score**2 - 1 if self.score else squares
            reach = Z * math.sqrt(self._mean(ratios**2) / max(n - 1, 1)) / 2
            return self.score * math.exp(-reach), self.score * math.exp(reach)
        p = validation.accuracy
        middle, reach = p + Z**2 / (2 * n), Z * math.sqrt(p * (1 - p) / n + (Z / (2 * n)) ** 2)
        low, high = (100 * (middle + side) / (1 + Z**2 / n) for side in (-reach, reach))
        return max(low, 0.0), min(high, 100.0)

    @property
    def baseline(self) -> float:
        """The score of always answering the commonest class, or the mean."""
        truth, weights = self.validation.truth, self.validation.weights
        if self.classes is None:
            return self._mean(np.square(truth - np.average(truth, 0, weights)).mean(1)) ** 0.5
        return float(100 * np.bincount(truth, weights).max() / weights.sum())

    @property
    def coverage(self) -> float:
        """The percentage of quantities within their 95% band."""
        return 100 * self._mean(self.validation.credit >= 0.05)

    @property
    def is_pessimistic(self) -> bool:
        """Whether leaving an example out takes much of its class away."""
        sizes = [result["examples"] for result in self.per_class()]
        exact = self.validation.scheme in ("leave-one-out", "ten-fold")
        return exact and bool(sizes) and bool(np.median(sizes) < FEW_SHOTS)

    def confusions(self) -> Counter[tuple[int, int]]:
        """The rows of each true and predicted class."""
        pairs: Counter[tuple[int, int]] = Counter()
        columns = *self.validation[:2], self.validation.copies
        for truth, predicted, rows in zip(*(part.tolist() for part in columns), strict=True):
            pairs[truth, predicted] += round(rows)
        return pairs

    def per_class(self) -> list[dict[str, Any]]:
        """For the classes that were scored. Precision is None for one that was never predicted."""
        if self.classes is None:
            return []
        truth, predicted, copies = *self.validation[:2], self.validation.copies
        counted = (truth, copies), (predicted, copies), (truth, copies * (truth == predicted))
        totals = (np.bincount(at, rows, len(self.classes)).tolist() for at, rows in counted)
        return [
            {
                "class": name,
                "examples": round(size),
                "recall": 100 * right / size,
                "precision": 100 * right / answers if answers else None,
            }
            for name, size, answers, right in zip(self.classes, *totals, strict=True)
            if size
        ]

    def suspects(self) -> list[dict[str, Any]]:
        """The examples most likely to be mislabeled, the likeliest first."""
        truth, predicted, confidence, credit = self.validation[:4]
        origins, classes = self.validation.origins, self.classes
        doubted = (origins >= 0) & (credit < (UNLIKELY if classes is None else confidence / 2))

        def describe(at: int) -> dict[str, Any]:
            if classes is None:
                found = {
                    "label": truth[at, 0],
                    "prediction": predicted[at, 0],
                    "std": confidence[at, 0],
                }
            else:
                found = {"label": classes[truth[at]], "prediction": classes[predicted[at]]}
                found["confidence"] = confidence[at]
            return {"input": self.names[origins[at]], "example": int(origins[at]), **found}

        order = credit.argsort(kind="stable")
        return [describe(at) for at in order[doubted[order]][:SUSPECTS]]

    def _mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.validation.weights))

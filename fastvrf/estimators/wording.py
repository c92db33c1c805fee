"""A scorecard in sentences, which the terminal and the HTML report share."""

from collections.abc import Iterator
from typing import Any

from fastvrf.data.io.cells import truncated
from fastvrf.estimators.scorecard import Scorecard

NO_SCORE = "no leave-one-out score, and only a rough confidence: that takes two examples a class"


def headlines(card: Scorecard) -> Iterator[str]:
    """The score with its interval, and then what to compare it with."""
    if not card.examples:
        yield NO_SCORE
        return
    scheme = card.validation.scheme
    low, high = card.interval
    if card.classes is None:
        interval = f"95% interval {low:.4g} to {high:.4g}"
        yield f"{scheme} error {card.score:.4g} (root mean square; {interval})"
        yield f"always answering the mean would give {card.baseline:.4g}"
        yield f"{card.coverage:.1f}% of the labels lie within 1.96 std of their prediction"
        return
    yield f"{scheme} accuracy {card.score:.1f}% (95% interval {low:.1f} to {high:.1f})"
    yield f"always answering the majority class would give {card.baseline:.1f}%"
    if card.is_pessimistic:
        yield (
            f"{scheme} is pessimistic at so few shots, for a class loses one of its few examples; "
            "fastvrf score on other labeled examples is fairer"
        )


def describe_suspect(suspect: dict[str, Any]) -> str:
    """An example's label beside the model's prediction."""
    if "std" in suspect:
        return "labeled {label:.6g}, predicted {prediction:.6g} ± {std:.3g}".format(**suspect)
    label = truncated(suspect["label"])
    prediction = truncated(suspect["prediction"])
    return f"labeled {label!r}, looks like {prediction!r} ({suspect['confidence']:.0%})"


def percent(value: float | None) -> str:
    """A percentage with no decimals, or a dash for none."""
    return "–" if value is None else f"{value:.0f}%"

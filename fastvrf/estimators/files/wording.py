"""A scorecard in sentences, which the terminal and the HTML report share."""

from collections.abc import Iterator
from typing import Any

from fastvrf.data.io.cells import clipped
from fastvrf.estimators.core.scorecard import Scorecard

NO_SCORE = "no leave-one-out score, and only a rough confidence: that takes two examples a class"


def headlines(card: Scorecard) -> Iterator[str]:
    if not card.examples:
        yield NO_SCORE
        return
    scheme, (low, high) = card.validation.scheme, card.interval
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


def verdict(suspect: dict[str, Any]) -> str:
    """What the model makes of an example."""
    if "std" in suspect:
        return "labeled {label:.6g}, predicted {prediction:.6g} ± {std:.3g}".format(**suspect)
    label, prediction = (clipped(suspect[part]) for part in ("label", "prediction"))
    return f"labeled {label!r}, looks like {prediction!r} ({suspect['confidence']:.0%})"


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.0f}%"

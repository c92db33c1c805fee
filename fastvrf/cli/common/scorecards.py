"""How ``fit``, ``add`` and ``score`` print a score. Importing this needs the estimators' extra."""

import json
from typing import Any

from fastvrf.estimators.scorecard import Scorecard, describe_suspect, headlines, percent
from fastvrf.tables.messages import truncated

SHOWN_CLASSES = 10
SHOWN_MISTAKES = 5  # confusions, and suspects


def print_json(card: Scorecard, score_key: str, **more: Any) -> None:
    """Print the figures as one JSON object, with the score under ``score_key``."""
    is_scored = bool(card.examples)
    suspects = [
        {key: value for key, value in suspect.items() if key != "example"}
        for suspect in card.suspects()
    ]
    figures = {
        score_key: card.score if is_scored else None,
        "interval": card.interval if is_scored else None,
        "baseline": card.baseline if is_scored else None,
        "r2": card.r_squared,
        "auc": card.auc,
        "scored": card.examples,
        "per_class": card.per_class(),
        "suspects": suspects,
    }
    print(json.dumps(figures | more))


def print_scorecard(card: Scorecard) -> None:
    """Print the score, the weakest classes, the commonest mistakes and the suspect labels."""
    print(*headlines(card), sep="\n")
    if card.examples and card.classes is not None:
        _print_classes(card)
        _print_confusions(card, [truncated(name) for name in card.classes])
    suspects = card.suspects()[:SHOWN_MISTAKES]
    if suspects:
        print("most likely mislabeled:")
    for suspect in suspects:
        escaped_name = repr(truncated(suspect["input"]))[1:-1]
        print(f"  {escaped_name}: {describe_suspect(suspect)}")


def _print_classes(card: Scorecard) -> None:
    results = card.weakest_first()
    if len(results) <= SHOWN_CLASSES:
        print("each class:")
    else:
        print(f"the {SHOWN_CLASSES} weakest classes (--report and --json have all):")
    for result in results[:SHOWN_CLASSES]:
        recall = f"recall {percent(result['recall'])} of {result['examples']:,}"
        print(
            f"  {truncated(result['class'])!r}: {recall}, precision {percent(result['precision'])}"
        )


def _print_confusions(card: Scorecard, classes: list[str]) -> None:
    counts = card.confusions()
    mistakes = [(truth, guess) for (truth, guess), _ in counts.most_common() if truth != guess]
    print("most confused:" if mistakes else "no classes were confused")
    for truth, guess in mistakes[:SHOWN_MISTAKES]:
        total = sum(count for (label, _), count in counts.items() if label == truth)
        share = f"{counts[truth, guess]} of {total}"
        print(f"  {classes[truth]!r} taken for {classes[guess]!r}: {share}")

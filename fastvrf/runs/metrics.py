"""A run's ``metrics.jsonl``: one line for each mean of the losses, and for each validation."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fastvrf.errors import InputError

METRICS = "metrics.jsonl"

Record = dict[str, Any]


def read_metrics(folder: Path) -> list[Record]:
    """Read the records in order, without a last line that a kill cut short."""
    path = folder / METRICS
    if not path.is_file():
        raise InputError(f"{folder} has no metrics: expected {path}")
    *lines, last = path.read_bytes().split(b"\n")
    records = []
    for number, line in enumerate([*lines, last]):
        try:
            records.append(json.loads(line))
        except ValueError as error:
            if number < len(lines) and line.strip():
                raise InputError(f"line {number + 1} of {path} is not JSON") from error
        else:
            if not _is_record(records[-1]):
                raise InputError(f"line {number + 1} of {path} is not as fastvrf train wrote it")
    if not records:
        raise InputError(f"{folder} has no metrics: {path} is empty")
    return records


def _is_record(record: Any) -> bool:
    """Return whether a line's JSON has a step, a time, and numbers for its figures."""
    try:
        score = record.get("validation", {"mse": 0, "ci95": 0})
        figures = [score["accuracy" if "accuracy" in score else "mse"], score["ci95"]]
        figures += record.get("losses", {}).values()
        timed = 0 < record["step"] < math.inf and 0 < record["seconds"] < math.inf
    except (AttributeError, KeyError, TypeError):
        return False
    return timed and all(isinstance(figure, int | float) for figure in figures)


def as_lines(records: Iterable[Record]) -> bytes:
    """Encode records as the content of ``metrics.jsonl``."""
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def best_validation(records: Iterable[Record]) -> Record | None:
    """Return the record with the best score. Of equals it is the last, which trained longest."""

    def merit(record: Record) -> tuple[float, int]:
        score = record["validation"]
        return score["accuracy"] if "accuracy" in score else -score["mse"], record["step"]

    return max((record for record in records if "validation" in record), key=merit, default=None)
